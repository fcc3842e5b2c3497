"""Outputs to .npy files and recordings, read back by NumPy and msgpack."""

import json
import os
import re
import subprocess

import msgpack
import numpy as np
import pytest
from harness import array, eventually, mesh, tensor
from secured import run
from stream_ends import number_of, numbered, pipeline
from streams import message, port, unpack


def load(path):
    lines = path.with_suffix(".jsonl").read_text().splitlines()
    return np.load(path), [json.loads(line) for line in lines]


def recorded(path):
    header, *messages = msgpack.Unpacker(path.open("rb"))
    assert header == {"meshcast_recording": 1}
    return [frames for _, frames in messages]


def next_error(errors):
    return msgpack.unpackb(errors.recv_multipart()[0])["error"]["message"]


def test_a_file_for_each_series_with_few_of_them_open(tmp_path):
    to = [{"file": "runs/{series}/x.npy"}, {"file": "{series}.mcrec", "topic": "t"}]
    with pipeline(tmp_path, to=to) as streams:
        producer = streams.producer()
        for number in range(120):
            producer.send(numbered(number, series=number % 40))
        streams.wait_for(out=120)
        descriptors = f"/proc/{streams.process.pid}/fd"
        paths = [os.path.realpath(f"{descriptors}/{fd}") for fd in os.listdir(descriptors)]
        assert sum(path.endswith(".npy") for path in paths) == 16
        for series in range(40):  # while the broker runs
            numbers = [series, series + 40, series + 80]
            rows, metas = load(tmp_path / f"data/runs/{series}/x.npy")
            assert rows.dtype == np.int32 and rows.tolist() == [[n] * 4 for n in numbers]
            assert metas == [{"n": n, "series": series} for n in numbers]
            messages = recorded(tmp_path / f"data/{series}.mcrec")
            assert [(m[0], number_of(m[1:])) for m in messages] == [(b"t", n) for n in numbers]


@pytest.mark.parametrize("x", [np.float64(2.5), np.zeros((0, 3), np.uint8), 7, 0.25])
def test_rows_without_axes_or_elements(tmp_path, x):
    with pipeline(tmp_path, to={"file": "x.npy"}) as streams:
        producer = streams.producer()
        for _ in range(2):
            producer.send(msgpack.packb({"x": tensor(x) if hasattr(x, "dtype") else x}))
        streams.wait_for(out=2)
        rows, metas = load(tmp_path / "data/x.npy")
        np.testing.assert_array_equal(rows, np.stack([x, x]), strict=True)
        assert metas == [{}, {}]


def test_what_a_file_cannot_take_is_an_error_and_reaches_the_other_outputs(tmp_path):
    bad = {
        r"rows are int32\[4\], and this message is int32\[5\]": numbered(1, size=5),
        r"this message is float32\[4\]": message(np.zeros(4, np.float32)),
        "meta: JSON cannot hold": numbered(1, blob=b"\xff"),
        "holds tensors or numbers": msgpack.packb({"x": "text"}),
    }
    to = [{"file": "x.npy"}, port("push")]
    with pipeline(tmp_path, to=to, errors={"file": "bad.mcrec"}) as streams:
        producer, consumer = streams.producer(), streams.consumer(1)
        for frame in [numbered(0), *bad.values(), numbered(2)]:
            producer.send(frame)
            assert unpack(consumer.recv_multipart()).keys() == {"x", "meta"}
        assert "holds tensors" in streams.wait_for(out=2, errors=4)["sockets"][1]["last_error"]
    assert load(tmp_path / "data/x.npy")[0][:, 0].tolist() == [0, 2]
    failures = recorded(tmp_path / "data/bad.mcrec")
    for (cause, frame), (head, original) in zip(bad.items(), failures, strict=True):
        assert re.search(cause, msgpack.unpackb(head)["error"]["message"]) and original == frame


def test_a_value_from_meta_stays_one_name(tmp_path):
    names = {"../up": "%2E.%2Fup", "..": "%2E.", "/a/b": "%2Fa%2Fb", "%2F\n\0": "%252F%0A%00"}
    names |= {"~": "~", "é {n}": "é {n}", 2**64 - 1: str(2**64 - 1), 1.5: "1.5"}
    (tmp_path / "data").mkdir()
    (tmp_path / "outside").mkdir()
    (tmp_path / "data/link").symlink_to(tmp_path / "outside")
    with pipeline(tmp_path, to={"file": "{name}/x.npy"}, errors=port("push")) as streams:
        producer, errors = streams.producer(), streams.errors()
        refused = {
            "link": "outside data_dir",
            "": "empty",
            "n" * 300: "longer",
            "n" * 5000: "longer",
        }
        for name, cause in [*refused.items(), (None, "no 'name' (it has: n)"), ([1], "a list")]:
            producer.send(numbered(0, name=name))
            assert cause in next_error(errors)
        for name in names:
            producer.send(numbered(0, name=name))
        streams.wait_for(out=len(names))
    found = {path.parent for path in tmp_path.rglob("x.npy")}
    assert found == {tmp_path / "data" / name for name in names.values()}


@pytest.mark.parametrize(("file", "there"), [("npy", "npy"), ("npy", "jsonl"), ("mcrec", "mcrec")])
def test_nothing_is_overwritten_unasked(tmp_path, file, there):
    old = tmp_path / f"data/0.{there}"
    old.parent.mkdir()
    old.write_text("precious")
    with pipeline(tmp_path, to={"file": f"{{n}}.{file}"}, errors=port("push")) as streams:
        streams.producer().send(numbered(0))
        assert f"0.{there}: exists" in next_error(streams.errors())
    config = tmp_path / "mesh.yaml"
    config.write_text(config.read_text().replace("{n}", "0"))
    assert f"0.{there}: exists" in run("up", config, status=1).stderr
    assert list(old.parent.iterdir()) == [old] and old.read_text() == "precious"

    with pipeline(tmp_path, to={"file": f"0.{file}", "overwrite": True}) as streams:
        streams.producer().send(numbered(0))
        streams.wait_for(out=1)
    assert len(load(old.with_suffix(".npy"))[1] if file == "npy" else recorded(old)) == 1


def test_append_goes_on_after_what_a_kill_has_left(tmp_path):
    to = [{"file": "x.npy", "append": True}, {"file": "{run}.mcrec", "append": True}]
    for number in range(3):
        with pipeline(tmp_path, to=to) as streams:
            streams.producer().send(numbered(number, run="x"))
            streams.wait_for(out=1)
            for ending, part in [
                ("npy", bytes(9)),
                ("jsonl", b"{"),
                ("mcrec", b"\x92\x01\x91\xc4~"),
            ]:
                with open(tmp_path / f"data/x.{ending}", "ab") as file:
                    file.write(part)
            loaded = streams.client().call(
                "tensor.load", {"path": "x.npy"}, select="?", mode="first"
            )
            assert array(loaded)[:, 0].tolist() == list(range(number + 1))
    lines = (tmp_path / "data/x.jsonl").read_text().splitlines()
    assert [json.loads(line)["n"] for line in lines[:-1]] == [0, 1, 2]
    assert list(map(number_of, recorded(tmp_path / "data/x.mcrec"))) == [0, 1, 2]


def test_append_leaves_alone_what_it_cannot_go_on_with(tmp_path):
    data, to = tmp_path / "data", {"file": "{name}.npy", "append": True}
    with pipeline(tmp_path, to=to) as streams:
        for name in ("narrow", "short"):
            streams.producer().send(numbered(0, size=3, name=name))
        streams.wait_for(out=2)
    (data / "short.jsonl").write_text("")
    np.save(data / "foreign.npy", np.zeros((1, 4), np.int32))
    (data / "link.npy").symlink_to("narrow.npy")
    before = {path: path.read_bytes() for path in data.iterdir()}
    causes = {"narrow": "rows are int32[3]", "short": "has 0 lines", "foreign": "cannot grow"}
    with pipeline(tmp_path, to=to, errors=port("push")) as streams:
        producer, errors = streams.producer(), streams.errors()
        for name, cause in (causes | {"link": "symbolic link"}).items():
            producer.send(numbered(1, name=name))
            assert cause in next_error(errors)
    assert before == {path: path.read_bytes() for path in data.iterdir()}


def test_a_file_that_another_program_writes_is_given_up(tmp_path):
    with pipeline(tmp_path, to={"file": "x.mcrec"}, errors=port("push")) as streams:
        streams.producer().send(numbered(0))
        streams.wait_for(out=1)
        (tmp_path / "data/x.mcrec").write_text("other")
        streams.producer().send(numbered(1))
        assert "changed by another program" in next_error(streams.errors())
    assert (tmp_path / "data/x.mcrec").read_text() == "other"


def test_a_reload_of_an_outputs_rules_keeps_its_file(tmp_path):
    with pipeline(tmp_path, to={"file": "x.npy", "when": "n >= 0", "overwrite": False}) as streams:
        config, producer = tmp_path / "mesh.yaml", streams.producer()
        for number, (old, new) in enumerate(
            [("n >= 0", "n >= 1"), ("false", "true"), ("n >= 1", "n >= 2")]
        ):
            producer.send(numbered(number))
            streams.wait_for(out=number + 1)
            config.write_text(config.read_text().replace(old, new))
            streams.client().call("broker.reload")
        producer.send(numbered(3))
        streams.wait_for(out=4)
    assert load(tmp_path / "data/x.npy")[0][:, 0].tolist() == [0, 1, 2, 3]


def test_a_file_that_is_moved_away_is_started_anew(tmp_path):
    with pipeline(tmp_path, to={"file": "x.mcrec"}) as streams:
        for number in range(2):
            streams.producer().send(numbered(number))
            streams.wait_for(out=number + 1)
            moved = (tmp_path / "data/x.mcrec").rename(tmp_path / str(number))
            assert list(map(number_of, recorded(moved))) == [number]


def test_a_kill_leaves_all_that_was_counted(tmp_path):
    size = 1 << 16
    with pipeline(tmp_path, to=[{"file": "x.npy"}, {"file": "x.mcrec"}]) as streams:
        producer = streams.producer()
        for number in range(200):
            producer.send(numbered(number, size))
        counted = eventually(lambda: streams.status()["out"])
        streams.process.kill()
        streams.exit_status = streams.process.wait()
    rows, metas = load(tmp_path / "data/x.npy")
    assert len(metas) >= len(rows) >= counted and rows.shape[1] == size
    assert (rows == np.arange(len(rows))[:, None]).all()
    numbers = list(map(number_of, recorded(tmp_path / "data/x.mcrec")))
    assert len(numbers) >= counted and numbers == list(range(len(numbers)))


def small_disk(folder):
    """A command prefix that mounts 1 MiB on the folder, in a namespace of its own."""
    mount = 'mount -t tmpfs -o size=1m none "$0" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount in a namespace")
    return prefix


@pytest.mark.parametrize("ending", ["npy", "mcrec"])
@pytest.mark.parametrize("cause", ["No space left", "File too large"])
def test_a_full_disk_leaves_whole_messages(tmp_path, ending, cause):
    (tmp_path / "data").mkdir()
    prefix = small_disk(tmp_path / "data") if "space" in cause else ["prlimit", "--fsize=1048576"]
    to = {"file": f"x.{ending}"}
    with pipeline(tmp_path, to=to, errors=port("push"), prefix=prefix) as streams:
        producer, errors = streams.producer(), streams.errors()
        producer.send(numbered(0, size=1 << 19))
        assert cause in next_error(errors)
        for number in range(5):
            producer.send(numbered(number, size=75_000))
        assert cause in next_error(errors)
        assert streams.wait_for(out=3, errors=3)["sockets"][1]["problem"]
        path = tmp_path.joinpath(f"/proc/{streams.process.pid}/root{tmp_path}/data/x.{ending}")
        if ending == "npy":
            rows, metas = load(path)
            assert rows[:, -1].tolist() == [meta["n"] for meta in metas] == [0, 1, 2]
            assert path.stat().st_size == 256 + rows.nbytes
        else:
            producer.send(numbered(9))  # there is room for this one
            assert streams.wait_for(out=4)["sockets"][1]["problem"] is None
            assert list(map(number_of, recorded(path))) == [0, 1, 2, 9]


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"to": {"file": "x.h5"}}, "end in .npy or .mcrec"),
        ({"to": {"file": "a/../../x.npy"}}, "must lie in data_dir"),
        ({"to": {"file": "/x.npy"}}, "must lie in data_dir"),
        ({"to": {"file": "{a.npy"}}, "braces"),
        ({"to": {"file": "x.npy", "format": "raw"}}, "format needs a socket, or a .mcrec"),
        ({"to": {"file": "x.npy", "socket": "push"}}, "socket needs an output of its own"),
        ({"to": {"file": "x.npy", "when_full": "drop"}}, "a file takes every message"),
        ({"to": [{"file": "x.npy"}] * 2}, "writes it already"),
        ({"to": {"file": "x.npy", "append": True, "overwrite": True}}, "not both"),
        ({"errors": {"file": "x.npy"}}, "must end in .mcrec"),
        ({"to": port("push", overwrite=True)}, "overwrite needs file"),
        ({"to": port("push", max_hz=0)}, "max_hz must be"),
        ({"from": port("pull", reply="OK")}, "reply needs socket: rep"),
        ({"from": port("rep", timeout_ms=5)}, "timeout_ms needs socket: req"),
        ({"from": {"socket": "req", "connect": ["ipc://a", "ipc://b"]}}, "one endpoint"),
    ],
)
def test_faults_in_the_config(tmp_path, keys, fault):
    keys = {"from": port("pull"), "to": port("push")} | keys
    config = tmp_path / "mesh.yaml"
    config.write_text(f"data_dir: data\n{mesh('w=1')}pipelines:\n  p: {json.dumps(keys)}\n")
    assert fault in run("check", config, status=2).stderr
