"""`latest`, `max_hz`, and the counts that show what each output got."""

import re
import subprocess
import time
from urllib.request import urlopen

import zmq
from harness import PROGRAM, eventually, open_socket
from stream_ends import number_of, numbered, pipeline
from streams import port


def feed(streams, numbers, size=4):
    producer, before = streams.producer(), streams.status()["in"]
    for number in numbers:
        producer.send(numbered(number, size))
    return streams.wait_for(pending=0, **{"in": before + len(numbers)})


def test_a_late_reader_gets_the_newest_and_slows_nobody(tmp_path):
    with pipeline(tmp_path, to=[port("push", when_full="latest"), port("push")]) as streams:
        streams.await_log("set max_hz to the viewer's rate")
        archive = streams.consumer(1)
        status = feed(streams, range(50))
        assert [number_of(archive.recv_multipart()) for _ in range(50)] == list(range(50))
        assert number_of(streams.consumer(0).recv_multipart()) == 49
        assert (status["out"], status["dropped"]) == (1, 49)
        assert [(to["sent"], to["dropped"]) for to in status["to"]] == [(1, 49), (50, 0)]


def test_a_viewer_that_asks_gets_the_newest_each_time(tmp_path):
    to = port("rep", when_full="latest")
    with pipeline(tmp_path, to=to) as streams, open_socket(zmq.REQ) as viewer:
        viewer.connect(streams.status()["to"][0]["endpoint"])
        for first in (0, 20):
            feed(streams, range(first, first + 20))
            viewer.send(b"next")
            assert number_of(viewer.recv_multipart()) == first + 19


def test_no_queue_builds_up_behind_a_stalled_subscriber(tmp_path):
    with pipeline(tmp_path, to=port("pub", when_full="latest")) as streams:
        producer, size = streams.producer(), 1 << 18
        viewer = streams.subscriber(0, lambda: producer.send(numbered(0)), rcvhwm=1, rcvbuf=65536)
        for number in range(1, 31):
            feed(streams, [number], size)
        seen = []
        while 30 not in seen:
            seen.append(number_of(viewer.recv_multipart()))
        assert seen == sorted(seen) and len(seen) <= 6  # its own buffers, one on its way, and 30


def test_max_hz_holds_messages_back(tmp_path):
    rare = {"max_hz": 0.001}
    to = [port("push", when_full="drop", **rare), port("push", when_full="latest", **rare)]
    with pipeline(tmp_path, to=[*to, port("push", max_hz=200)]) as streams:
        dropping, latest, paced = (streams.consumer(index) for index in range(3))
        eventually(lambda: all(row["peers"] for row in streams.status()["sockets"][1:]))
        began = time.monotonic()
        feed(streams, [0])
        status = feed(streams, range(1, 21))
        assert time.monotonic() - began >= 20 / 200
        assert [number_of(paced.recv_multipart()) for _ in range(21)] == list(range(21))
        assert [to["sent"] for to in status["to"]] == [1, 2, 21]
        assert number_of(dropping.recv_multipart()) == number_of(latest.recv_multipart()) == 0
        assert not latest.poll(0) and not any(row["problem"] for row in status["sockets"])
        streams.process.terminate()
        assert number_of(latest.recv_multipart()) == 20
        streams.process.wait()


def test_a_closed_viewer_does_not_look_like_total_loss(tmp_path):
    to = [{"file": "all.npy"}, port("pub", when_full="latest")]
    with pipeline(tmp_path, to=to, head="metrics: tcp://127.0.0.1:*\n") as streams:
        status = feed(streams, range(7))
        assert (status["out"], status["dropped"]) == (0, 7)
        file, viewer = (output["endpoint"] for output in status["to"])
        command = [PROGRAM, "status", "--connect", streams.endpoint]
        table = subprocess.check_output(command, text=True)
        assert re.search(rf"p +{re.escape(file)} +7 +0 +-\np +{viewer} +0 +7 +-\n", table), table
        url = re.search(r"metrics are at (http://[^/\s]+)", streams.log())[1]
        with urlopen(f"{url}/metrics") as page:
            lines = page.read().decode().splitlines()
        name = 'meshcast_pipeline_output_{}_total{{pipeline="p",output="{}",endpoint="{}"}} 7'
        assert {name.format("sent", 0, file), name.format("dropped", 1, viewer)} <= set(lines)
