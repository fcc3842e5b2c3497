"""The Python package under CURVE."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from harness import PATIENCE_S, PROGRAM, Broker, mesh, normal
from python_mesh import ENV, external, python_mesh

import meshcast


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in "broker", "client", "worker":
        subprocess.run([PROGRAM, "keygen", name], cwd=folder, check=True, capture_output=True)
    return folder


def variables(folder, own):
    return {
        "MESHCAST_KEY": os.fspath(folder / f"{own}.key_secret"),
        "MESHCAST_BROKER_KEY": os.fspath(folder / "broker.key"),
    }


@pytest.fixture(scope="module")
def broker(folder):
    """The worker that it launches inherits keys, which it must not use."""
    config = (
        f"workers_listen: ipc://{folder}/link\n"
        "security: {key: broker.key_secret, clients: [client.key], workers: [worker.key]}\n"
        + python_mesh("gpu=1")
        + "  far: {shape: w=1, launch: external}\n"
    )
    with (
        external(
            f"ipc://{folder}/link", 0, MESHCAST_WORKER_MESH="far", **variables(folder, "worker")
        ),
        Broker(folder, config, ENV | variables(folder, "client")) as running,
    ):
        yield running


def test_listed_keys_are_served(broker, folder, monkeypatch):
    x = normal(100, 100)
    keys = {"key": folder / "client.key_secret", "broker_key": folder / "broker.key"}
    with meshcast.Client(broker.endpoint, **keys) as client:
        for name in "main", "far":
            np.testing.assert_array_equal(client.call("t.scale", {"x": x}, mesh=name)[0], 2 * x)
    for name, value in variables(folder, "client").items():
        monkeypatch.setenv(name, value)
    with meshcast.Client(broker.endpoint) as client:
        assert list(client.status()["meshes"]) == ["main", "far"]


@pytest.mark.parametrize(
    ("key", "broker_key", "cause"),
    [
        ("worker.key_secret", "broker.key", "denied: .*does not allow the key .*worker.key_secret"),
        ("client.key_secret", "worker.key", "denied: .*worker.key' is not its key"),
        (None, None, "give key and broker_key"),
    ],
)
def test_a_refused_client_is_told_each_time(broker, folder, key, broker_key, cause):
    keys = {"key": folder / key, "broker_key": folder / broker_key} if key else {}
    with meshcast.Client(broker.endpoint, patience_s=600, **keys) as client:
        for _ in range(2):
            with pytest.raises(meshcast.Error, match=cause):
                client.submit("worker.echo", {"x": normal(1 << 14)}).result(PATIENCE_S)


def test_keys_for_a_broker_that_has_none(up, folder):
    keys = {"key": folder / "client.key_secret", "broker_key": folder / "broker.key"}
    with (
        meshcast.Client(up(mesh("gpu=1")).endpoint, patience_s=600, **keys) as client,
        pytest.raises(meshcast.Error, match="denied: .*no `security`"),
    ):
        client.submit("worker.echo").result(PATIENCE_S)


@pytest.mark.usefixtures("broker")
def test_a_refused_worker_raises(folder):
    env = {"MESHCAST_WORKER_MESH": "far", **variables(folder, "client")}
    with external(f"ipc://{folder}/link", 0, **env) as worker:
        last_line = worker.communicate(timeout=PATIENCE_S)[1].splitlines()[-1]
    assert "Error: denied: " in last_line and "refused the key" in last_line


def test_a_wrong_file_is_named(folder):
    (folder / "short.key").write_text('curve\n    public-key = "abc"\n')
    shutil.copy(folder / "client.key_secret", folder / "open.key_secret")
    (folder / "open.key_secret").chmod(0o644)
    for key, broker_key, cause in [
        ("client.key", "broker.key", "client.key' has no secret key"),
        ("client.key_secret", "broker.key_secret", "broker.key_secret' has a secret key"),
        ("client.key_secret", "short.key", "short.key' is not a key file"),
        ("open.key_secret", "broker.key", "chmod 600"),
        ("absent", "broker.key", "no key file .*absent"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=cause):
            meshcast.Client(
                f"ipc://{folder}/none", key=folder / key, broker_key=folder / broker_key
            )
    with pytest.raises(ValueError, match="both"):
        meshcast.Client(f"ipc://{folder}/none", key=folder / "client.key_secret")
