"""peek, record, replay and tap, against pyzmq's sockets and msgpack's reader."""

import json
import os
import pty
import re
import signal
import struct
import subprocess
import time
import zlib
from contextlib import ExitStack

import msgpack
import numpy as np
import pytest
import zmq
from harness import PATIENCE_S, PROGRAM, array, eventually, mesh, open_socket
from secured import Keys, run, running
from stream_ends import pipeline
from streams import Streams, message, port, unpack

HEADER = msgpack.packb({"meshcast_recording": 1})
MESSAGES = [
    [b""],
    [b"", b"a", b""],
    [b"topic", os.urandom(100_000)],
    [b"%d" % n for n in range(99)],
]
RECORDING = HEADER + b"".join(msgpack.packb([n, frames]) for n, frames in enumerate(MESSAGES))
PEERS = {"pull": zmq.PUSH, "sub": zmq.XPUB, "push": zmq.PULL, "pub": zmq.SUB}
PEERS |= {"req": zmq.REP, "rep": zmq.REQ}


class Scene:
    """One endpoint, with the commands and the peers that meet there."""

    def __init__(self, folder, stack):
        self.stack, self.endpoint, self.file = stack, f"ipc://{folder}/end", folder / "a.mcrec"

    def start(self, *words, stderr=subprocess.PIPE):
        command = running(PROGRAM, *words, stdout=subprocess.PIPE, stderr=stderr)
        return self.stack.enter_context(command)

    def peer(self, kind, binds=True, **options):
        """The peer of a command whose `--socket` is `kind`."""
        socket = self.stack.enter_context(open_socket(PEERS[kind], **options))
        (socket.bind if binds else socket.connect)(self.endpoint)
        return socket

    def record(self, kind, *flags, **options):
        words = ["record", self.endpoint, "--socket", kind, "-o", self.file, *flags]
        return self.start(*words, **options)

    def replay(self, kind, *flags):
        return self.start("replay", self.file, self.endpoint, "--socket", kind, *flags)

    def recorded(self):
        return list(msgpack.Unpacker(self.file.open("rb")))[1:] if self.file.exists() else []


@pytest.fixture
def scene(tmp_path):
    with ExitStack() as stack:
        yield Scene(tmp_path, stack)


def finish(process, status=0):
    out, log = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == status, log
    return out + (log or "")


def produce(peer, messages):
    if peer.type == zmq.XPUB:
        peer.recv()
    for frames in messages:
        assert peer.type != zmq.REP or peer.recv() == b"next"
        peer.send_multipart(frames)
        assert peer.type != zmq.REQ or peer.recv() == b"OK"


def consume(peer, count):
    for _ in range(count):
        if peer.type == zmq.REQ:
            peer.send(b"next")
        frames = peer.recv_multipart()
        if peer.type == zmq.REP:
            peer.send(b"OK")
        yield frames


@pytest.mark.parametrize("binds", [False, True])
@pytest.mark.parametrize(
    ("source", "sink"), [("pull", "push"), ("sub", "pub"), ("req", "rep"), ("rep", "req")]
)
def test_a_recording_replays_to_the_same_bytes(scene, source, sink, binds):
    flags, began = ["--bind"] * binds, time.time_ns()
    recorder = scene.record(source, "--count", "4", *flags)
    produce(scene.peer(source, not binds), MESSAGES)
    assert "recorded 4 messages" in finish(recorder)
    times, messages = zip(*scene.recorded(), strict=True)
    assert list(messages) == MESSAGES and sorted([began, *times]) == [began, *times]

    scene.endpoint += "-again"
    player = scene.replay(sink, "--speed", "0", *flags)
    consumer = scene.peer(sink, not binds, **{"subscribe": b""} if sink == "pub" else {})
    assert list(consume(consumer, 4)) == MESSAGES
    assert "replayed 4 messages" in finish(player)


def test_a_replay_keeps_the_pace_and_outlasts_a_slow_subscriber(scene):
    hour = 3600 * 10**9
    records = [[0, [b"a", b"%d" % n * 1000]] for n in range(3000)]
    records += [[0, [b"b"]], [hour, [b"a", b"late"]], [10**6 * hour, [b"a", b"never"]]]
    scene.file.write_bytes(HEADER + b"".join(map(msgpack.packb, records)))
    began = time.monotonic()
    player = scene.replay("pub", "--speed", "12000")
    consumer = scene.peer("pub", subscribe=b"a", rcvhwm=1)
    assert list(consume(consumer, 3000)) == [frames for _, frames in records[:3000]]
    assert consumer.recv_multipart() == [b"a", b"late"] and time.monotonic() - began >= 0.3
    player.send_signal(signal.SIGINT)
    assert "nobody had subscribed to 1 of them" in finish(player, status=1)


def test_ctrl_c_leaves_a_whole_file_after_progress_on_a_terminal(scene):
    screen, terminal = pty.openpty()
    recorder = scene.record("pull", stderr=terminal)
    os.close(terminal)
    produce(scene.peer("pull"), MESSAGES)
    with open(screen, "rb", buffering=0) as shown:
        text = b""
        while b"4 messages, 100kB" not in text:
            text += shown.read(100)
        recorder.send_signal(signal.SIGINT)
        finish(recorder)
    assert [frames for _, frames in scene.recorded()] == MESSAGES


def test_a_recording_is_not_overwritten_unasked(scene):
    scene.file.write_text("precious")
    assert "--overwrite" in finish(scene.record("pull"), status=2)
    assert scene.file.read_text() == "precious"
    recorder = scene.record("pull", "--overwrite", "--count", "1")
    produce(scene.peer("pull"), MESSAGES[:1])
    finish(recorder)
    assert len(scene.recorded()) == 1


@pytest.mark.parametrize(
    ("data", "whole", "status", "text"),
    [
        (RECORDING[:-1], 3, 0, "cut short"),
        (RECORDING + b"\x92\x00\x91\xc6\xff\xff\xff\xff", 4, 0, "its last 8 bytes"),
        (RECORDING + b"\x92\x00\xdd\xff\xff\xff\xff", 4, 1, "from 1 to 65536 frames"),
        (RECORDING + b"\xc1", 4, 1, f"damaged: the message at byte {len(RECORDING)}"),
        (HEADER, 0, 0, "replayed 0 messages"),
        (msgpack.packb({"meshcast_recording": 2}), 0, 2, "version 2"),
        (b"", 0, 2, "not a recording"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_recording_that_is_cut_damaged_or_newer(scene, data, whole, status, text):
    scene.file.write_bytes(data)
    consumer = scene.peer("push")
    assert text in finish(scene.replay("push"), status)
    assert list(consume(consumer, whole)) == MESSAGES[:whole] and not consumer.poll(0)


def test_keys_on_both_sides(scene, tmp_path):
    keys, copy = Keys(tmp_path), tmp_path / "copy.mcrec"
    scene.file.write_bytes(RECORDING)
    player = scene.replay("push", "--bind", *keys.flags("broker", "clients/ada"))
    words = ["record", scene.endpoint, "--socket", "pull", "-o", copy, "--overwrite"]
    stranger = scene.start(*words, *keys.flags("stranger"))
    eventually(lambda: "not admitted" in stranger.stderr.readline())
    stranger.terminate()
    assert stranger.wait(PATIENCE_S) == 0
    run(*words, "--count", "4", *keys.flags("clients/ada"))
    finish(player)
    scene.file = copy
    assert [frames for _, frames in scene.recorded()] == MESSAGES


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("peek tcp://127.0.0.1:1", "--socket is missing"),
        ("peek tcp://127.0.0.1:1 --socket push", "pull, sub, req, rep"),
        ("peek tcp://127.0.0.1:1 --socket pull --reply x", "needs --socket rep"),
        ("peek tcp://127.0.0.1:99999 --socket pull", "port"),
        ("replay nope.mcrec tcp://127.0.0.1:1 --socket push", "nope.mcrec: No such file"),
        ("replay a tcp://127.0.0.1:1 --socket push --speed -1", "--speed takes"),
        ("tap p -o x.jpg", ".png"),
    ],
)
def test_faults_in_the_command_line(words, text):
    assert text in run(*words.split(), status=2).stderr


IMAGE = np.arange(6, dtype=np.uint16).reshape(2, 3)


def json_header(**keys):
    return json.dumps({"dtype": "uint16", "shape": [2, 3]} | keys).encode()


def karabo(**arrays):
    source = {"source": 'A/B:"c"'}
    about = {"content": "msgpack", "metadata": {"timestamp.tid": 9}}
    frames = [msgpack.packb(source | about), msgpack.packb({})]
    for path, x in arrays.items():
        about = {"content": "array", "path": path, "dtype": x.dtype.name, "shape": x.shape}
        frames += [msgpack.packb(source | about), x.tobytes()]
    return frames


def tagged(number, values=4):
    return [b"\xf0\x5f\x01" + struct.pack("<QQ", 4 * number, 0) + np.ones(values, "f4").tobytes()]


def dectris(*heads):
    """One ZeroMQ message, with an image after these."""
    about = {"htype": "dimage_d-1.0", "shape": [3, 2], "type": "uint16", "encoding": "<"}
    frames = [json.dumps(head).encode() for head in (*heads, {"htype": "dimage-1.0"}, about)]
    return [*frames, IMAGE.tobytes(), b"{}"]


def bsread():
    channels = [{"name": "A:B", "type": "uint16", "shape": [3, 2]}]
    heads = [{"htype": "bsr_m-1.1", "pulse_id": 4}, {"htype": "bsr_d-1.1", "channels": channels}]
    return [*(json.dumps(head).encode() for head in heads), IMAGE.tobytes(), bytes(16)]


@pytest.mark.parametrize(
    ("messages", "shown", "x"),
    [
        ([[b"t", json_header(msg="\033[2J"), IMAGE.tobytes()]] * 2, "meta.msg: ", IMAGE),
        ([[message(IMAGE, n=5)]] * 2, "meta.n: 5", IMAGE),
        ([karabo(small=IMAGE[0], large=IMAGE)] * 2, "small", IMAGE),
        ([tagged(0), tagged(1)], "format: gnuradio, dtype: float32", np.ones(4, "f4")),
        ([tagged(0, 12), tagged(1, 12)], "dtype: float32, vlen: 3", np.ones(12, "f4")),
        ([dectris(), dectris({"htype": "dseries_end-1.0"})], "x: uint16[2, 3]", IMAGE),
        ([bsread()] * 2, "meta.pulse_id: 4", IMAGE),
        ([[b"\x01\x02\x03"]] * 2, "01 02 03", np.array([1, 2, 3], "u1")),
        ([[json_header(), b"short"]] * 2, "format: frames", None),
    ],
    ids=[
        "pyzmq",
        "meshcast",
        "karabo",
        "gnuradio",
        "vectors",
        "dectris",
        "bsread",
        "raw",
        "malformed",
    ],
)
def test_peek_prints_a_line_that_reads_the_stream(scene, tmp_path, messages, shown, x):
    peeker = scene.start("peek", scene.endpoint, "--socket", "pull", "--count", "2", "--bind")
    producer = scene.peer("pull", binds=False)
    produce(producer, messages)
    text = finish(peeker)
    assert shown in text and "messages/s" in text and "\033" not in text, text
    line = re.search(r"^from: .*", text, re.M)[0]
    to = json.dumps(port("push", topic=""))
    config = f"{mesh('w=1', launch='thread')}pipelines:\n  p:\n    {line}\n    to: {to}\n"
    with Streams(tmp_path, config) as streams:
        streams.producer().send_multipart(messages[0])
        got = unpack(streams.consumer().recv_multipart())["x"]
        if x is None:
            assert got == messages[0]
        else:
            np.testing.assert_array_equal(array(got), x, strict=True)


def test_peek_says_why_nothing_comes(scene):
    words = ["peek", scene.endpoint, "--socket", "sub", "--timeout-ms", "200"]
    eventually(lambda: "200 ms: nothing listens" in run(*words, status=1).stderr)


def read_png(path):
    """Its width, height, colour type and bytes, if every row is unfiltered."""
    data, pixels, at = path.read_bytes(), b"", 8
    assert data.startswith(b"\x89PNG\r\n\x1a\n") and data[24] == 8
    while at < len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        pixels += data[at + 8 : at + 8 + size] * (kind == b"IDAT")
        at += 12 + size
    width, height = struct.unpack_from(">II", data, 16)
    rows = np.frombuffer(zlib.decompress(pixels), np.uint8).reshape(height, -1)
    assert not rows[:, 0].any()
    return rows[:, 1:].reshape(height, width, -1).squeeze().tolist()


def test_tap_saves_the_next_message(scene, tmp_path):
    steps = [{"op": "eval", "args": {"expr": "x + x"}}]
    with pipeline(tmp_path, to=port("pub"), steps=steps) as streams:
        producer = streams.producer()

        def tap(x, name, *flags, status=0):
            path = tmp_path / name
            tapper = scene.start("tap", "p", "--connect", streams.endpoint, "-o", path, *flags)
            eventually(lambda: producer.send(message(x, n=1)) or tapper.poll() is not None)
            return finish(tapper, status)

        assert '{"n": 1}' in tap(IMAGE, "a.npy")
        assert (np.load(tmp_path / "a.npy") == IMAGE).all()
        tap(IMAGE, "a.safetensors", "--step", "1")
        assert (tmp_path / "a.safetensors").read_bytes().endswith((2 * IMAGE).tobytes())
        tap(np.array([[[-1, 0, 4], [np.nan, np.inf, -np.inf]]], "f4"), "a.png")
        assert read_png(tmp_path / "a.png") == [[0, 51, 255], [0, 255, 0]]
        colours = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
        tap(colours, "a.png")
        assert read_png(tmp_path / "a.png") == colours.tolist()
        assert "this is uint16[3]" in tap(IMAGE[0], "a.png", status=1)
        assert "step" in tap(IMAGE, "a.npy", "--step", "2", status=1)
