"""REQ and REP at both ends of a pipeline, against pyzmq's sockets."""

import signal

import pytest
import zmq
from harness import PATIENCE_S, eventually, open_socket
from stream_ends import number_of, numbered, pipeline
from streams import port


def meet(streams, kind, config, row):
    """A peer of the pipeline's socket in that row. It has a context of its own, to leave with."""
    peer = open_socket(kind, zmq.Context())
    streams.sockets.append(peer)
    (peer.connect if "bind" in config else peer.bind)(streams.status()["sockets"][row]["endpoint"])
    return peer


def leave(peer):
    peer.context.destroy(linger=PATIENCE_S * 1000)


@pytest.fixture(params=["bind", "connect"])
def end(request, tmp_path):
    return {request.param: f"ipc://{tmp_path}/end"}


def test_a_req_input_outlasts_its_servers(tmp_path, end):
    with pipeline(tmp_path, {"socket": "req", "timeout_ms": "1h"} | end) as streams:
        consumer = streams.consumer()
        for number in range(0, 6, 2):
            server = meet(streams, zmq.REP, end, 0)
            for answer in (number, number + 1):
                assert server.recv() == b"next"
                server.send(numbered(answer))
            if number == 2:  # this one takes a request with it, and the others leave at once
                server.recv()
            leave(server)
        assert [number_of(consumer.recv_multipart()) for _ in range(6)] == list(range(6))
        streams.wait_for(out=6, pending=0)


def test_a_req_input_asks_again_and_keeps_late_answers(tmp_path):
    config = port("req", request="more", timeout_ms=20)
    with pipeline(tmp_path, config) as streams:
        server, consumer = meet(streams, zmq.ROUTER, config, 0), streams.consumer()
        requests = [server.recv_multipart() for _ in range(3)]
        assert all(request[1:] == [b"", b"more"] for request in requests)
        assert "asked again" in streams.status()["sockets"][0]["last_error"]
        for number, request in enumerate(requests[:2]):  # the third is never answered
            server.send_multipart([*request[:2], numbered(number)])
        server.send_multipart([*server.recv_multipart()[:2], numbered(2)])
        assert [number_of(consumer.recv_multipart()) for _ in range(3)] == [0, 1, 2]


def test_a_req_input_asks_only_when_there_is_room(tmp_path):
    config = port("req", timeout_ms="1h")
    with pipeline(tmp_path, config, buffer_bytes=1) as streams:
        server = meet(streams, zmq.REP, config, 0)
        server.recv()
        server.send(numbered(0))
        streams.wait_for(pending=1)
        assert not server.poll(50)
        assert number_of(streams.consumer().recv_multipart()) == 0
        assert server.recv() == b"next"


def test_a_rep_input_answers_when_there_is_room(tmp_path, end):
    with pipeline(tmp_path, {"socket": "rep", "reply": "thanks"} | end, buffer_bytes=1) as streams:
        camera = meet(streams, zmq.REQ, end, 0)
        camera.send(numbered(0))
        assert camera.recv() == b"thanks"
        camera.send(b"bad")
        assert not camera.poll(50)
        consumer = streams.consumer()
        assert camera.recv() == b"thanks"
        leave(camera)
        camera = meet(streams, zmq.REQ, end, 0)
        camera.send(numbered(1))
        assert camera.recv() == b"thanks"
        assert [number_of(consumer.recv_multipart()) for _ in range(2)] == [0, 1]
        row = streams.wait_for(out=2, errors=1)["sockets"][0]
        assert row["last_error"] and row["age_ms"] >= 0 and row["problem"] is None


def test_a_rep_output_gives_nothing_to_a_reader_that_has_gone(tmp_path, end):
    with pipeline(tmp_path, to={"socket": "rep"} | end) as streams:
        quitter = meet(streams, zmq.REQ, end, 1)
        quitter.send(b"next")
        eventually(lambda: streams.status()["sockets"][1]["peers"])
        leave(quitter)
        streams.wait_for_hang_ups(1, 1)
        producer = streams.producer()
        for number in range(3):
            producer.send(numbered(number))
        assert streams.wait_for(pending=3)["sockets"][1]["age_ms"] is None
        reader = meet(streams, zmq.REQ, end, 1)
        reader.req_correlate = 1  # a longer envelope
        for number in range(3):
            reader.send(b"next")
            assert number_of(reader.recv_multipart()) == number
            streams.wait_for(out=number + 1)


def test_a_req_output_repeats_only_what_was_not_answered(tmp_path, end):
    with pipeline(tmp_path, to={"socket": "req"} | end) as streams:
        producer = streams.producer()
        for number in range(4):
            producer.send(numbered(number))
        for answered, unanswered in [([0], None), ([1], 2), ([2, 3], None)]:
            hub = meet(streams, zmq.REP, end, 1)
            for number in answered:
                assert number_of(hub.recv_multipart()) == number
                hub.send(b"OK")
            if unanswered:
                assert number_of(hub.recv_multipart()) == unanswered
            leave(hub)
        streams.wait_for(out=4, bytes=0)
        streams.await_log("sent again")


def test_a_drain_stops_asking_and_waits_for_the_last_answer(tmp_path):
    source, to = port("req", timeout_ms="1h"), port("req")
    with pipeline(tmp_path, source, to) as streams:
        server, hub = meet(streams, zmq.REP, source, 0), meet(streams, zmq.REP, to, 1)
        for number in range(2):
            server.recv()
            server.send(numbered(number))
        streams.wait_for(out=1, pending=1)
        streams.process.send_signal(signal.SIGTERM)
        streams.wait_for(state="draining")
        for number in range(2):
            assert number_of(hub.recv_multipart()) == number
            hub.send(b"OK")
        assert streams.process.wait(PATIENCE_S) == 0
        assert "2 in, 2 out" in streams.log() and "cut off" not in streams.log()
