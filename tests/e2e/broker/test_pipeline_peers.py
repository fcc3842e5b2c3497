"""Pipelines whose producers and consumers are absent, wrong, slow or gone."""

import fcntl
import json
import re
import signal
import socket
import struct
import subprocess
import termios
import time
from contextlib import ExitStack

import pytest
import zmq
from harness import PATIENCE_S, PROGRAM, eventually, mesh
from streams import Streams, port, unpack
from throttle import Throttle, connect

BYTES = {"format": "raw", "dtype": "uint8"}
RAW = {"format": "raw"}
MIB = 1 << 20


@pytest.fixture
def start(tmp_path):
    def run(source=None, to=None, limits="{}", **keys):
        keys |= {"from": (source or port("pull")) | BYTES, "to": to or port("push", **RAW)}
        head = f"limits: {limits}\n{mesh('w=1', launch='thread')}"
        config = f"{head}pipelines:\n  p: {json.dumps(keys)}\n"
        return stack.enter_context(Streams(tmp_path, config))

    with ExitStack() as stack:
        yield run


def numbered(number, size=64):
    return struct.pack("<Q", number).ljust(size, b".")


def receive_all(consumer, count, size=64):
    for number in range(count):
        assert consumer.recv() == numbered(number, size)


def wait_for_problem(streams, row, text):
    eventually(lambda: text in (streams.status()["sockets"][row]["problem"] or ""))
    streams.await_log(text)


def flush_and_leave(endpoint, messages):
    with zmq.Context() as context, context.socket(zmq.PUSH) as producer:
        producer.linger = PATIENCE_S * 1000
        producer.connect(endpoint)
        for message in messages:
            producer.send(message)


@pytest.mark.parametrize(
    ("kind", "wrong", "right"), [("pull", "pub", "push"), ("sub", "push", "pub")]
)
def test_an_input_outlasts_an_absent_and_a_wrong_peer(start, tmp_path, kind, wrong, right):
    endpoint = f"ipc://{tmp_path}/in"
    streams = start({"socket": kind, "connect": endpoint})
    wait_for_problem(streams, 0, "nothing listens")
    table = subprocess.check_output([PROGRAM, "status", "--connect", streams.endpoint], text=True)
    assert re.search(rf"p +from +{re.escape(endpoint)} +0 .*nothing listens", table)
    stranger = streams.attach(wrong, endpoint, binds=True)
    wait_for_problem(streams, 0, "wrong type")
    stranger.close()
    producer = streams.attach(right, endpoint, binds=True, sndtimeo=PATIENCE_S * 1000)
    if right == "pub":
        producer.recv()
    producer.send(numbered(0))
    receive_all(streams.consumer(), 1)
    row = streams.status()["sockets"][0]
    assert (row["peers"], row["problem"]) == (1, None) and row["refused"]


def test_a_socket_that_binds_shows_a_wrong_peer(start):
    streams = start()
    streams.attach("pub", streams.status()["from"])
    wait_for_problem(streams, 0, "wrong type")


def test_nothing_counts_as_sent_to_an_absent_consumer(start, tmp_path):
    here, absent, late = (f"ipc://{tmp_path}/{name}" for name in ["here", "absent", "late"])
    outputs = [("pub", absent), ("push", [absent, here]), ("push", late)]
    streams = start(to=[{"socket": kind, "connect": to} | RAW for kind, to in outputs])
    producer, consumer = streams.producer(sndhwm=0), streams.attach("pull", here, binds=True)
    for number in range(1500):  # more than libzmq queues for one peer
        producer.send(numbered(number))
    status = eventually(lambda: (status := streams.status())["to"][1]["sent"] and status)
    assert [output["sent"] for output in status["to"]] == [0, 1, 0]
    last = streams.attach("pull", late, binds=True, rcvhwm=0)
    receive_all(consumer, 1500)
    receive_all(last, 1500)
    status = streams.wait_for(dropped=1500)
    assert [row["peers"] for row in status["sockets"]] == [1, 0, 0, 1, 1]


def test_endpoints_with_a_hosts_name_are_told_apart(start):
    with ExitStack() as stack:
        peers = [stack.enter_context(zmq.Context.instance().socket(zmq.PUSH)) for _ in range(2)]
        ports = [peer.bind_to_random_port("tcp://127.0.0.1") for peer in peers]
        streams = start({"socket": "pull", "connect": [f"tcp://localhost:{p}" for p in ports]})

        def peer_counts():
            return [row["peers"] for row in streams.status()["sockets"][:2]]

        eventually(lambda: peer_counts() == [1, 1])
        peers[1].close(0)
        wait_for_problem(streams, 1, "nothing listens")
        assert peer_counts() == [1, 0]
        streams.attach("push", f"tcp://127.0.0.1:{ports[1]}", binds=True)
        eventually(lambda: peer_counts() == [1, 1])


def test_an_output_goes_on_after_a_lagging_consumer_restarts(start, tmp_path):
    streams = start(to={"socket": "push", "bind": "ipc://out"} | RAW, buffer_bytes="16MiB")
    producer, slow = streams.producer(), streams.consumer(rcvhwm=1)
    for size in [MIB // 8] * 20 + [3 * MIB]:  # the last passes the budget of 4 MiB
        producer.send(bytes(size))
    producer.send(b"last")
    wait_for_problem(streams, 1, "a consumer is behind")
    slow.close()
    wait_for_problem(streams, 1, "what was on its way to it is lost")
    consumer = streams.consumer()
    assert [len(consumer.recv()), consumer.recv()] == [3 * MIB, b"last"]
    streams.await_log("works again")


def test_a_consumer_that_leaves_an_idle_output_takes_nothing_with_it(start):
    streams = start()
    producer = streams.producer()
    for count in range(1, 4):
        producer.send(numbered(0))
        with streams.consumer() as consumer:
            receive_all(consumer, 1)
        streams.wait_for_hang_ups(1, count)


def test_the_end_of_an_ipc_stream_arrives(start):
    streams = start({"socket": "pull", "bind": "ipc://in"}, buffer_bytes="64KiB")
    flush_and_leave(streams.status()["from"], [numbered(n, 254) for n in range(100)])
    receive_all(streams.consumer(), 100, 254)


def zmtp_frame(body, is_command=False):
    return bytes([4 * is_command, len(body)]) + body


def send_with_heartbeats_and_leave(endpoint, messages, resets):
    """Sends a heartbeat after each message, and hangs up once the broker's kernel has them all.

    This speaks ZMTP 3.1 itself, because libzmq would make both a matter of timing. Its timer's
    heartbeats can fill a Unix socket. And it closes a TCP connection with bytes unsent, which are
    lost if the answer to a heartbeat resets the connection.
    """
    greeting = (b"\xff" + bytes(8) + b"\x7f\x03\x01NULL").ljust(64, b"\0")
    ready = zmtp_frame(b"\x05READY\x0bSocket-Type\0\0\0\x04PUSH", is_command=True)
    ping = zmtp_frame(b"\x04PING\0\0", is_command=True)
    with connect(endpoint) as producer, producer.makefile("rb") as answers:
        producer.settimeout(PATIENCE_S)
        producer.sendall(greeting + ready)
        assert answers.read(len(greeting + ready)).endswith(b"PULL")
        producer.sendall(b"".join(zmtp_frame(message) + ping for message in messages))
        if producer.family == socket.AF_INET:
            eventually(lambda: fcntl.ioctl(producer, termios.TIOCOUTQ, bytes(4)) == bytes(4))
        if resets:
            producer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        else:
            producer.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize(
    ("bind", "resets"),
    [("ipc://in", False), ("tcp://127.0.0.1:*", False), ("tcp://127.0.0.1:*", True)],
    ids=["ipc", "tcp-close", "tcp-reset"],
)
def test_producers_with_heartbeats_may_hang_up_while_they_are_ahead(start, bind, resets):
    streams = start({"socket": "pull", "bind": bind}, buffer_bytes="64KiB")
    parts = [[numbered(first + n, 254) for n in range(100)] for first in (0, 100)]
    for part in parts:
        send_with_heartbeats_and_leave(streams.status()["from"], part, resets)
    assert streams.status()["sockets"][0]["hang_ups"] == 0  # neither is read to its end
    consumer = streams.consumer()
    got = [consumer.recv() for _ in range(200)]
    for part in parts:
        assert [message for message in got if message in part] == part
    streams.wait_for_hang_ups(0, 2)


def test_a_drain_takes_the_backlog_behind_a_slow_consumer(start):
    streams = start(to={"socket": "push", "bind": "ipc://out"} | RAW, buffer_bytes="256KiB")
    producer, consumer = streams.producer(), streams.consumer(rcvhwm=1)
    for number in range(300):
        producer.send(numbered(number, 16384))
    eventually(lambda: streams.status()["out"])
    streams.process.terminate()
    for number in range(300):
        assert consumer.recv() == numbered(number, 16384)
        time.sleep(0.025 if number < 100 else 0)  # longer than a busy input is given
    assert streams.process.wait(PATIENCE_S) == 0 and "300 in, 300 out" in streams.log()


def test_a_drain_waits_for_a_message_that_takes_longer_than_the_deadline(start):
    streams = start(to={"socket": "push", "bind": "ipc://out"} | RAW, limits="{timeout_ms: 700}")
    with Throttle(streams.status()["to"][0]["endpoint"], bytes_per_s=MIB) as link:
        consumer = streams.attach("pull", link.endpoint)
        streams.producer().send(numbered(0, 5 * MIB // 2))
        streams.wait_for(out=1)
        streams.process.terminate()
        receive_all(consumer, 1, 5 * MIB // 2)
        assert streams.process.wait(PATIENCE_S) == 0 and "cut off" not in streams.log()


def test_what_a_second_signal_cuts_off_is_counted(start):
    streams = start(to={"socket": "push", "bind": "ipc://out"} | RAW, buffer_bytes="16MiB")
    producer, consumer = streams.producer(), streams.consumer(rcvhwm=1)
    for number in range(40):
        producer.send(numbered(number, MIB))
    wait_for_problem(streams, 1, "a consumer is behind")
    sent = streams.status()["out"]
    streams.process.terminate()
    streams.wait_for(state="draining")
    streams.process.send_signal(signal.SIGINT)
    assert streams.process.wait(PATIENCE_S) == 0
    cut_off = int(re.search(r"(\d+) messages that count as sent", streams.log())[1])
    receive_all(consumer, sent - cut_off, MIB)
    assert not consumer.poll(100)
    assert re.search(r"at least [1-9]\d* messages and \d+ more bytes had arrived", streams.log())


def symbol(text):
    return b"\x02" + struct.pack(">H", len(text)) + text


def test_a_whole_header_of_gnu_radio_tags_is_no_samples(start):
    time_tuple = b"\x0c" + struct.pack(">IBQBd", 2, 0x0B, 7, 0x04, 0.5)
    taps = b"\x0a\x08" + struct.pack(">IBx2f", 2, 1, 1, 2)
    table = b"\x09\x07" + symbol(b"taps") + taps + b"\x06"
    tags = [
        struct.pack("<Q", 9) + symbol(b"key") + value + b"\x01" for value in (time_tuple, table)
    ]
    headers = [b"\xf0\x5f\x01" + struct.pack("<QQ", 9, n) + b"".join(tags[:n]) for n in (0, 2)]
    streams = start(errors=port("push"))
    producer, consumer, errors = streams.producer(), streams.consumer(), streams.errors()
    for header in headers:
        producer.send(header + b"samples")
        text = unpack(errors.recv_multipart())["error"]["message"]
        assert f"first {len(header)} bytes are GNU Radio's tags" in text
        for size in range(len(header)):
            producer.send(header[:size])
            assert consumer.recv() == header[:size]
