"""Rows on batches."""

import importlib.util
import json
import os
import re
import selectors
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import rig
from harness import PATIENCE_S, PROGRAM, PYTHON_PACKAGE, ROOT, array, eventually, normal, tensor
from rig import Figure, now

PAYLOAD = b"x" * 64
# One thread for a model, as a pool's idle threads would spin, and add to its CPU time.
PYTHON_ENV = {
    "PYTHONPATH": f"{PYTHON_PACKAGE}:{ROOT / 'examples'}",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def need(module):
    if not importlib.util.find_spec(module):
        raise rig.Skipped(f"no {module}; pip install -r {rig.HERE / 'requirements.txt'}")


def rate(send, receive, count, in_flight):
    start = now()
    for _ in rig.closed_loop(send, receive, count, in_flight):
        pass
    return count / (now() - start)


def compare(ours, theirs, turns=3):
    """Runs the sides in turn. The median ratio of their rates, and that as text."""
    rounds = [(ours(), theirs()) for _ in range(turns)]
    ratio = median(a / b for a, b in rounds)
    first, second = map(median, zip(*rounds, strict=True))
    return ratio, f"{ratio:.2f}x ({first:,.0f}/s; {second:,.0f}/s)"


class HttpClient:
    """A connection for each request in flight, at less cost than a library would take."""

    HEAD = b"POST /inference HTTP/1.1\r\nHost: bench\r\nContent-Length: %d\r\n\r\n"

    def __init__(self, address, in_flight, stack):
        self.selector = stack.enter_context(selectors.DefaultSelector())
        self.readable = []
        self.idle = [socket.create_connection(address, PATIENCE_S) for _ in range(in_flight)]
        for connection in self.idle:
            self.selector.register(stack.enter_context(connection), selectors.EVENT_READ)

    def send(self, body):
        self.idle.pop().sendall(self.HEAD % len(body) + body)

    def receive(self, size):
        """The next reply's body, which has that size."""
        self.readable = self.readable or self.selector.select(PATIENCE_S)
        connection = self.readable.pop()[0].fileobj
        reply = body = b""
        while len(body) < size:
            reply += (more := connection.recv(4096))
            assert more and reply.startswith(b"HTTP/1.1 200"), reply
            body = reply.partition(b"\r\n\r\n")[2]
        self.idle.append(connection)
        return body


@contextmanager
def mosec(handler, in_flight):
    """mosec_peer.py on a free port of loopback: its process, and a client."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()

    def listens():
        with suppress(ConnectionRefusedError), socket.create_connection(address):
            return True

    options = f"--address {address[0]} --port {address[1]} --log-level error --timeout 60000"
    command = [sys.executable, rig.HERE / "mosec_peer.py", *options.split()]
    env = {**os.environ, **PYTHON_ENV, "HANDLER": handler}
    with subprocess.Popen(command, env=env) as server, ExitStack() as stack:
        stack.callback(server.terminate)
        eventually(listens)
        yield server, HttpClient(address, in_flight, stack)


def python_worker(script):
    return {"shape": "w=1", "command": [sys.executable, str(script)], "env": PYTHON_ENV}


def cpu_seconds(pid):
    """What a process and its living descendants have used."""
    threads = list(Path(f"/proc/{pid}/task").iterdir())
    own = sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9
    children = [child for thread in threads for child in (thread / "children").read_text().split()]
    return own + sum(map(cpu_seconds, children))


def per_cpu_second(server, send, receive, count, in_flight):
    start = cpu_seconds(server.pid)
    rate(send, receive, count, in_flight)
    return count / (cpu_seconds(server.pid) - start)


def against_mosec(language, in_flight):
    """One worker, whose handler takes 5 ms and 0.1 ms an item, for up to 64 items."""
    need("mosec")
    plugin = PROGRAM.parent / "libmock_model.so"
    if language == "python":
        mesh, target = python_worker(rig.HERE / "mock_model.py"), 1.2
    elif plugin.exists():
        mesh, target = {"shape": "w=1", "plugins": str(plugin)}, 1
    else:
        raise rig.Skipped(f"no {plugin}; build the tests")
    with rig.up(mesh) as broker, mosec("mock_model", in_flight) as (server, peer):
        client = rig.connect(broker)

        def send(_):
            client.send("mock_model.infer", {"x": PAYLOAD}, select="?")

        def receive():
            assert rig.succeeded(client.receive())["results"] == [PAYLOAD]

        def receive_from_peer():
            assert peer.receive(len(PAYLOAD)) == PAYLOAD

        ours = send, receive, 3000, in_flight
        theirs = lambda _: peer.send(PAYLOAD), receive_from_peer, 3000, in_flight
        ratio, measured = compare(lambda: rate(*ours), lambda: rate(*theirs))
        yield Figure(
            f"{in_flight} in flight, against mosec", measured, f"{target}x", ratio >= target
        )
        ratio, measured = compare(
            lambda: per_cpu_second(broker.process, *ours), lambda: per_cpu_second(server, *theirs)
        )
        yield Figure("requests for a second of CPU, against mosec", measured, "1x", ratio >= 1)


def embeddings():
    """The example's op on either server, with 64 in flight. The texts are the manual's headings."""
    need("mosec")
    need("sentence_transformers")
    pages = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    texts = re.findall(r"^#+ (.+)", pages, re.M)[:128]
    worker = python_worker(ROOT / "examples/embeddings/worker.py")
    with mosec("embeddings", 64) as (server, peer), rig.up(worker) as broker:
        client = rig.connect(broker)

        def send(i):
            client.send("minilm.embed", {"text": texts[i]}, select="?", mode="first")

        def receive():
            assert array(rig.succeeded(client.receive())["result"]).shape == (384,)

        ours = broker.process, send, receive
        theirs = server, lambda i: peer.send(texts[i].encode()), lambda: peer.receive(4 * 384)
        turns = [partial(per_cpu_second, *side, len(texts), 64) for side in (ours, theirs)]
        for warm_up in turns:
            warm_up()
        ratio, measured = compare(*turns, turns=21)
    yield Figure("texts for a second of CPU, against mosec", measured, "1x", ratio >= 1)


def write_weights(path, weights):
    """A safetensors file that holds layer 10's MLP, as the example names it."""
    header, data = {}, b""
    for name, values in weights.items():
        offsets = [len(data), len(data) + values.nbytes]
        entry = {"dtype": "F32", "shape": values.shape, "data_offsets": offsets}
        header[f"model.layers.10.mlp.{name}_proj.weight"] = entry
        data += values.tobytes()
    text = json.dumps(header).encode()
    path.parent.mkdir()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def mlp():
    """The example's mesh and programs, on random weights of its model's shapes."""
    need("yaml")
    import yaml

    example = yaml.safe_load((ROOT / "examples/mlp/mesh.yaml").read_text())
    programs = example["programs"]
    # The block rounds to float8 between its layers, so the error bound is checked on one layer.
    programs["layer"] = [programs["mlp"][0], {"op": "linear", "args": {"weight": "up"}}]
    programs["layer_batched"] = programs["mlp_batched"] | {"steps": programs["layer"]}
    shapes = {"gate": (1536, 576), "up": (1536, 576), "down": (576, 1536)}
    weights = {name: normal(*shapes[name], seed=i) / 24 for i, name in enumerate(shapes)}
    x = normal(256, 576, seed=3)
    rows = [tensor(row[None]) for row in x]
    results = {name: {} for name in programs}

    def run(program, count):
        def send(i):
            args = {"program": program, "x": rows[i % len(rows)]}
            client.send("worker.run", args, id=i % len(rows), select="replica=?", mode="first")

        def receive():
            reply = rig.succeeded(client.receive())
            results[program][reply["id"]] = reply["result"]

        return rate(send, receive, count, in_flight=64)

    def difference(name):
        alone, batched = results[name], results[f"{name}_batched"]
        return np.vstack([abs(array(alone[i]) - array(batched[i])) for i in range(len(rows))])

    with rig.folder() as path:
        write_weights(path / "model/model.safetensors", weights)
        mesh = example["meshes"]["main"]
        for step in mesh["init"]:
            if step["op"] == "load":
                step["args"]["path"] = str(path / "model")
        with rig.up(mesh, programs=programs, read_dirs=str(path)) as broker:
            client = rig.connect(broker)
            ratio, measured = compare(lambda: run("mlp_batched", 6000), lambda: run("mlp", 2000))
            run("layer", len(rows))
            run("layer_batched", len(rows))
    yield Figure("64 one-row requests, batched against not", measured, "3x", ratio >= 3)

    bound = (576 + 4) * 2.0**-23 * (abs(x) @ abs(weights["up"][:768]).T)  # tp rank 0's half
    share = (difference("layer") / bound).max()
    measured = f"{share:.2g} (the whole block's differ by at most {difference('mlp').max():.2g})"
    yield Figure("a layer's difference, of linear's error bound", measured, "1", share <= 1)
