"""The status page's routes, and the pipelines' health. tests/browser has the page itself."""

import io
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from harness import PROGRAM, ROOT, eventually, mesh
from PIL import Image
from streams import Streams, message, port
from web import METRICS, fetch, get

PAGE_ROUTES = ["/", "/status.json", "/preview/p"]


def start(folder, launch="thread", more="", **pipeline):
    pipeline = {"from": port("pull"), "steps": [{"op": "get", "select": "?"}], **pipeline}
    pipelines = f"pipelines: {json.dumps({'p': pipeline})}\n"
    return Streams(folder, METRICS + more + mesh("w=1", launch=launch) + pipelines)


@pytest.fixture(scope="module")
def preview(tmp_path_factory):
    """Sends a tensor through a pipeline, and gives what its preview is then."""
    with start(tmp_path_factory.mktemp("mesh"), preview=True) as streams:
        assert get(streams, "/preview/p") == (404, "no message has passed pipeline p yet\n")
        counters = streams.control.call("broker.status")["counters"]
        assert counters["refused"] == 0 and "not_found" not in counters
        producer = streams.producer()

        def of(x):
            count = streams.status()["in"]
            producer.send(message(x, secret="a meta value"))
            streams.wait_for(pending=0, **{"in": count + 1})
            response = fetch(streams, "/preview/p")
            assert b"a meta value" not in response.body + fetch(streams, "/status.json").body
            if response.status != 200:
                return response.body.decode()
            assert response.headers["Meshcast-Tensor"].startswith(x.dtype.name)
            if response.headers["Content-Type"] == "image/png":
                return np.asarray(Image.open(io.BytesIO(response.body)))
            return json.loads(response.body)

        yield of


def test_a_preview_keeps_narrow_peaks(preview):
    spectrum = np.zeros(100_000, np.float32)
    spectrum[[3, 50_001]] = np.nan, 7
    points = preview(spectrum)
    assert 1000 <= len(points) <= 1024 and sum(points) == points[len(points) // 2] == 7
    frame = np.zeros((2, 512, 1024), np.uint16)
    frame[1, 11, 601] = 9
    picture = preview(frame)
    assert picture.shape == (512, 512) and np.argwhere(picture).tolist() == [[261, 300]]


def test_a_hot_pixel_does_not_blacken_the_picture(preview):
    ramp = np.tile(np.arange(256, dtype=np.uint16), (40, 1))
    ramp[0, 0] = 65535
    assert np.abs(preview(ramp)[1] - np.arange(256)).max() <= 2


def test_previews_of_odd_tensors(preview):
    assert preview(np.array([[1.5], [np.inf], [-2]])) == [1.5, None, -2]
    assert preview(np.array([3 + 4j], np.complex64)) == [5]
    assert preview(np.array(7)) == [7]
    assert "empty" in preview(np.zeros((0, 3)))
    assert not preview(np.full((2, 2), np.nan)).any()
    red = np.zeros((4, 5, 3), np.uint8)
    red[..., 0] = 255
    assert (preview(red) == red).all()


def test_no_data_is_shown_without_preview(tmp_path):
    with start(tmp_path) as streams:
        streams.producer().send(message([1.0]))
        streams.wait_for(out=1)
        code, text = get(streams, "/preview/p")
        assert code == 404 and "preview: true" in text
        assert "unknown pipeline" in get(streams, "/preview/%3Cb%3E")[1]


def test_the_json_has_the_steps_the_last_error_and_a_past(tmp_path):
    with start(tmp_path) as streams:
        streams.producer().send(b"\xc1")
        streams.wait_for(errors=1)
        status = eventually(
            lambda: (s := json.loads(get(streams, "/status.json")[1]))["history"] and s
        )
        pipeline, past = status["pipelines"]["p"], status["history"][-1]
        assert pipeline["steps"] == ["tensor.get"] and pipeline["preview"] is False
        assert pipeline["last_error"]["code"] == "bad_request"
        assert past["uptime_ms"] <= status["uptime_ms"] and past["meshes"]["main"]["waiting"] == 0
        assert get(streams, "/")[1] == (ROOT / "broker/metrics/page/index.html").read_text()
        assert get(streams, "/", "POST")[0] == 405


def test_paths_that_are_not_utf8_leave_the_status_readable(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    ends = {
        "from": {"socket": "pull", "bind": "ipc://in"},
        "to": {"socket": "push", "bind": "ipc://out"},
    }
    with start(folder, **ends) as streams:
        status = json.loads(fetch(streams, "/status.json").body)["pipelines"]["p"]
        assert status["from"].endswith("caf?/in") and status["from"] == streams.status()["from"]
        assert get(streams, "/health") == (200, "ok\n")
    (folder / "mesh.yaml").write_text("data_dir: data\n" + mesh("w=1"))
    checked = subprocess.run([PROGRAM, "check", folder / "mesh.yaml"], capture_output=True)
    assert checked.returncode and b"caf?/data is not UTF-8" in checked.stderr


def test_the_page_answers_only_to_its_own_names(tmp_path):
    with start(tmp_path, more="status_page_hosts: [mesh.example]\n") as streams:
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:9", "[::1]:9", "mesh.example:443"]:
            assert get(streams, "/status.json", Host=host)[0] == 200, host
        others = ["other.example", "localhost.example", "127.0.0.1.example", "localhost:1@x", ""]
        for host in [*others, "192.0.2.1", "[::1", "x" * 999]:
            codes = [
                get(streams, path, Host=host)[0] for path in [*PAGE_ROUTES, "/metrics", "/live"]
            ]
            assert codes == [403, 403, 403, 200, 200], host


@pytest.mark.parametrize(("key", "code"), [("", 404), ("status_page: true\n", 200)])
def test_beyond_loopback_the_page_is_off_unless_asked_for(tmp_path, key, code):
    """In a network namespace, whose only interface is its loopback."""
    inside = f"""
from harness import Broker, mesh
from pathlib import Path
from web import get
config = "insecure: true\\nmetrics: tcp://*:*\\n" + {key!r} + mesh("w=1", launch="thread")
with Broker(Path({os.fspath(tmp_path)!r}), config) as broker:
    print([get(broker, path, Host="192.0.2.1")[0] for path in ["/", "/health"]])
"""
    prefix = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "-",
    ]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("no network namespace")
    said = subprocess.check_output(
        [*prefix, sys.executable, "-c", inside],
        cwd=ROOT / "tests/e2e",
        env={**os.environ, "MESHCAST": os.fspath(PROGRAM)},
    )
    assert json.loads(said) == [code, 200]


def test_a_stopped_pipeline_is_unhealthy_until_it_is_resumed(tmp_path):
    step = {"op": "accumulate", "args": {"state": "sum"}}
    with start(tmp_path, launch="process", steps=[step]) as streams:
        client, producer = streams.control, streams.producer()
        producer.send(message([1.0]))
        streams.wait_for(out=1)
        client.call("broker.pause", {"pipeline": "p"})
        assert get(streams, "/health/pipelines") == (200, "ok\n")
        client.call("broker.resume", {"pipeline": "p"})
        os.kill(client.workers()[0]["pid"], signal.SIGKILL)
        eventually(lambda: client.workers()[0]["restarts"])
        producer.send(message([1.0]))
        streams.wait_for(state="stopped")
        code, text = get(streams, "/health/pipelines")
        assert code == 503 and "pipeline p is stopped" in text and "state is gone" in text
        assert get(streams, "/health") == (200, "ok\n")
        client.call("broker.resume", {"pipeline": "p"})
        assert get(streams, "/health/pipelines") == (200, "ok\n")
