"""Reloads that add, change and remove pipelines."""

import socket

import numpy as np
from harness import array, eventually, tensor
from reloading import Reloading, send, take, threads, times
from streams import message, port, unpack


def scaling(factor, **keys):
    return {"from": port("pull"), "steps": times(factor, select="?"), "to": [port("push")], **keys}


def hold_workers(broker):
    holder = broker.client()
    holder.send("worker.sleep", {"ms": 10**6}, id=1)
    broker.wait_for_pending(1)
    return lambda: holder.send("broker.cancel", {"id": 1})


def begin_reload(broker):
    broker.write()
    asker = broker.client()
    asker.send("broker.reload")
    return asker


def test_messages_inside_finish_by_the_old_steps(tmp_path):
    with Reloading(tmp_path, pipelines={"p": scaling(2)}) as broker:
        producer, consumer = broker.producer(), broker.consumer()
        release = hold_workers(broker)
        send(producer, 0, 1, 2)
        broker.wait_for(pending=3)
        broker.config["pipelines"]["p"]["steps"] = times(3, select="?") * 2
        asker = begin_reload(broker)
        broker.wait_for(state="reloading")
        runner = broker.client()
        runner.send("broker.run", {"pipeline": "p", "x": tensor(np.float32([1]))})
        send(producer, 3)
        broker.wait_for(pending=4)
        release()
        changes = asker.receive()["result"]["changes"]
        assert changes == [{"path": "pipelines.p.steps", "change": "changed"}]
        assert take(consumer, 4) == [(0, 2), (1, 2), (2, 2), (3, 9)]
        assert array(runner.receive()["result"]["x"]).item() == 9
        status = broker.wait_for(state="running", out=5)
        assert [row["hang_ups"] for row in status["sockets"]] == [0, 0]


def test_an_absent_consumer_holds_up_nothing_and_loses_nothing(tmp_path):
    """The buffer is so small that some messages have not begun their step."""
    with Reloading(tmp_path, pipelines={"p": scaling(2, buffer_bytes="32KiB")}) as broker:
        send(broker.producer(), *range(100))
        eventually(lambda: broker.status()["pending"] > 1)
        broker.config["pipelines"]["p"]["steps"] = times(3, select="?")
        broker.reload()
        numbers, values = zip(*take(broker.consumer(), 100), strict=True)
        assert numbers == tuple(range(100))
        assert sorted(values) == list(values) and {values[0], values[-1]} == {2, 3}


def test_a_dead_output_is_replaced_and_the_backlog_goes_to_the_new(tmp_path):
    config = {"pipelines": {"p": scaling(2)}, "limits": {"timeout_ms": 60000}}
    with Reloading(tmp_path, **config) as broker:
        send(broker.producer(), 0, 1)
        broker.wait_for(pending=2)
        broker.config["pipelines"]["p"]["to"] = {"socket": "push", "bind": "ipc://out"}
        broker.reload()
        assert take(broker.consumer(), 2) == [(0, 2), (1, 2)]


def test_outputs_are_added_beside_those_that_stay(tmp_path):
    ends = scaling(2, to=[port("push"), {"file": "all.npy"}])
    with Reloading(tmp_path, data_dir="data", pipelines={"p": ends}) as broker:
        producer, first = broker.producer(), broker.consumer()
        send(producer, 0)
        assert take(first) == [(0, 2)]
        broker.config["pipelines"]["p"]["to"].insert(0, {"socket": "push", "bind": "ipc://more"})
        broker.reload()
        second = broker.consumer(0)
        send(producer, 1)
        assert take(first) == take(second) == [(1, 2)]
        broker.wait_for(out=2)
    assert np.load(tmp_path / "data/all.npy").tolist() == [[2], [2]]


def test_a_format_changes_on_the_same_socket_and_a_part_of_a_block_survives(tmp_path):
    ends = {"from": port("pull", format="raw", dtype="uint8", block=4), "to": port("push")}
    with Reloading(tmp_path, pipelines={"p": ends}) as broker:
        producer, consumer = broker.producer(), broker.consumer()
        pipeline = broker.config["pipelines"]["p"]

        def block():
            return array(unpack(consumer.recv_multipart())["x"]).tolist()

        producer.send(bytes(range(6)))
        assert block() == [0, 1, 2, 3]
        pipeline["buffer_bytes"] = "1MiB"
        broker.reload()
        producer.send(bytes(range(6, 9)))
        assert block() == [4, 5, 6, 7]
        pipeline["from"]["block"] = 2
        assert broker.reload() == {"pipelines.p.from": "changed"}
        producer.send(bytes([9, 10]))
        assert [block(), block()] == [[8], [9, 10]]


def test_a_pipeline_that_stays_follows_the_limits(tmp_path):
    limits = {"message_bytes": "4KiB"}
    with Reloading(tmp_path, limits=limits, pipelines={"p": scaling(2)}) as broker:
        producer, consumer = broker.producer(), broker.consumer()
        producer.send(message(np.ones(4096, np.float32)))
        broker.wait_for(errors=1)
        broker.config["limits"]["message_bytes"] = "1MiB"
        broker.reload()
        producer.send(message(np.ones(4096, np.float32)))
        assert array(unpack(consumer.recv_multipart())["x"]).sum() == 8192


def test_a_pause_outlasts_a_change_and_a_changed_program_reaches_the_steps(tmp_path):
    steps = [{"op": "worker.run", "args": {"program": "f"}, "select": "?"}]
    config = {"programs": {"f": times(2)}, "pipelines": {"p": scaling(1, steps=steps)}}
    with Reloading(tmp_path, **config) as broker:
        broker.control.call("broker.pause", {"pipeline": "p"})
        send(broker.producer(), 0)
        broker.config["programs"]["f"] = times(3)
        assert broker.reload() == {"programs.f": "changed"}
        assert broker.status()["state"] == "paused"
        broker.control.call("broker.resume", {"pipeline": "p"})
        assert take(broker.consumer()) == [(0, 3)]


def test_subscriptions_change_on_the_same_connection(tmp_path):
    ends = {"from": port("sub", subscribe=["a", "b"]), "to": port("push")}
    with Reloading(tmp_path, pipelines={"p": ends}) as broker:
        producer = broker.producer("pub")
        producer.recv()
        broker.config["pipelines"]["p"]["from"]["subscribe"] = ["b", "c"]
        broker.reload()
        assert [producer.recv(), producer.recv()] == [b"\1c", b"\0a"]


def test_a_removed_pipeline_drains_and_another_takes_its_endpoints(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        endpoint = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    ends = {
        "from": {"socket": "pull", "bind": "ipc://in"},
        "to": {"socket": "push", "bind": endpoint},
    }
    with Reloading(tmp_path, pipelines={"p": scaling(2, **ends)}) as broker:
        producer, consumer = broker.producer(), broker.consumer()
        release = hold_workers(broker)
        send(producer, 0, 1)
        broker.wait_for(pending=2)
        broker.config["pipelines"] = {"q": scaling(3, **ends)}
        asker = begin_reload(broker)
        broker.wait_for(state="draining")
        release()
        assert asker.receive()["ok"]
        assert take(consumer, 2) == [(0, 2), (1, 2)]

        def peers():
            (pipeline,) = broker.control.call("broker.status")["pipelines"].values()
            return [row["peers"] for row in pipeline["sockets"]]

        eventually(lambda: peers() == [1, 1])
        send(producer, 2)
        assert take(consumer) == [(2, 3)]


def test_an_endpoint_that_cannot_be_bound_changes_nothing(tmp_path):
    ends = scaling(2, **{"from": {"socket": "pull", "bind": "ipc://in"}})
    with (
        Reloading(tmp_path, pipelines={"p": ends}) as broker,
        socket.create_server(("127.0.0.1", 0)) as taken,
    ):
        pipelines = broker.config["pipelines"]
        pipelines["p"]["steps"] = times(3, select="?")
        pipelines["p"]["from"]["read_ahead"] = 5  # which needs a new socket at that path
        pipelines["q"] = {
            "from": {"socket": "pull", "bind": f"tcp://127.0.0.1:{taken.getsockname()[1]}"},
            "to": {"socket": "push", "bind": "ipc://new"},
        }
        broker.refuses("unavailable", "pipeline q: cannot listen on")
        assert not (tmp_path / "new").exists()
        send(broker.producer(), 0)
        assert take(broker.consumer()) == [(0, 2)]


def test_a_steps_state_is_not_lost_unasked(tmp_path):
    steps = [{"op": "accumulate", "args": {"state": "sum"}}]
    config = {"meshes": {"main": threads("w=1")}, "pipelines": {"p": scaling(1, steps=steps)}}
    with Reloading(tmp_path, **config) as broker:
        producer, consumer = broker.producer(), broker.consumer()
        main, pipeline = broker.config["meshes"]["main"], broker.config["pipelines"]["p"]
        send(producer, 0)
        assert take(consumer) == [(0, 1)]
        main["memory_bytes"] = "1GiB"
        broker.refuses("denied", "on_restart: continue")
        del main["memory_bytes"]
        pipeline["on_restart"] = "continue"
        broker.reload()
        send(producer, 1)
        assert take(consumer) == [(1, 2)]
        main["memory_bytes"] = "1GiB"
        broker.reload()
        send(producer, 2)
        assert take(consumer) == [(2, 1)]


def test_the_broker_stops_during_a_reload(tmp_path):
    with Reloading(tmp_path, pipelines={"p": scaling(2)}) as broker:
        producer, consumer = broker.producer(), broker.consumer()
        release = hold_workers(broker)
        send(producer, 0)
        broker.wait_for(pending=1)
        broker.config["pipelines"]["p"]["steps"] = times(3, select="?")
        asker = begin_reload(broker)
        broker.wait_for(state="reloading")
        broker.process.terminate()
        assert asker.receive()["error"]["code"] == "cancelled"
        release()
        assert take(consumer) == [(0, 2)]
        broker.process.wait()
