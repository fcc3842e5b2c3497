"""Metrics, the health routes, and `meshcast status --watch`."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import socket
import struct
import subprocess
import termios
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgpack
import pytest
import zmq
from harness import PATIENCE_S, PROGRAM, ROOT, Broker, eventually, mesh, normal, open_socket, tensor
from web import METRICS, address, get

LABEL = r'(\w+)="((?:[^"\\\n]|\\[\\"n])*)"'


def scrape(broker):
    """{(name, label values...): number}, of a page whose every line keeps to the format."""
    status, text = get(broker, "/metrics")
    assert status == 200 and text.endswith("\n")
    samples, families = {}, []
    for line in text.split("\n")[:-1]:
        if head := re.fullmatch(r"# TYPE (\w+) (counter|gauge|histogram)", line):
            assert head[1] not in families and head[1].endswith("_total") == (head[2] == "counter")
            families.append(head[1])
        elif not line.startswith("# HELP "):
            sample = re.fullmatch(rf"(\w+)(\{{{LABEL}(?:,{LABEL})*\}})? (?P<value>[\d.]+)", line)
            assert sample and re.fullmatch(f"{families[-1]}(_bucket|_sum|_count)?", sample[1]), line
            labels = [json.loads(f'"{value}"') for _, value in re.findall(LABEL, sample[2] or "")]
            key = (sample[1].removeprefix("meshcast_"), *labels)
            assert key not in samples
            samples[key] = float(sample["value"])
    return samples


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mesh")
    config = (
        METRICS
        + mesh("host=2,gpu=2")
        + f"""  "odd-1.b": {{shape: w=1, devices: cpu}}
pipelines:
  flow:
    from: {{socket: pull, bind: "ipc://{folder}/in", format: raw, dtype: float32, shape: [-1]}}
    steps: [{{actor: tensor, op: relu, select: "?"}}]
    to: [{{socket: pub, bind: "ipc://{folder}/out", format: raw, when_full: drop}}]
"""
    )
    with Broker(folder, config) as running:
        yield running


def test_metrics_count_what_happened_and_not_the_scrapes(broker):
    client, before = broker.client(), scrape(broker)
    client.call("tensor.put", {"x": tensor(normal(1000)), "out": "x"}, select="host=1,gpu=0")
    client.call("worker.sleep", {"ms": 30}, select="host=1")
    client.fails("not_found", "absent", "tensor.get", {"x": "absent"}, select="host=1,gpu=1")
    client.fails("bad_selection", "gpu", "worker.echo", select="gpu=9")
    after = scrape(broker)
    grown = {key: after[key] - before.get(key, 0) for key in after}
    outcomes = ["", "succeeded_", "failed_", "refused_"]
    assert [grown[f"{outcome}requests_total",] for outcome in outcomes] == [4, 2, 1, 1]
    assert before["errors_total", "not_found"] == 0 and grown["errors_total", "not_found"] == 1
    assert [grown["worker_calls_total", "main", rank] for rank in "0123"] == [0, 0, 2, 2]
    assert after["worker_up", "odd-1.b", "0"] == after["pipeline_running", "flow"] == 1

    name = "request_duration_seconds"
    buckets = {
        float(key[2]): n for key, n in grown.items() if key[:2] == (f"{name}_bucket", "main")
    }
    assert list(buckets) == sorted(buckets) and list(buckets.values()) == sorted(buckets.values())
    assert buckets[float("inf")] == grown[f"{name}_count", "main"] == 3
    assert all(count < 3 for bound, count in buckets.items() if bound < 0.03)
    assert 0.03 <= grown[f"{name}_sum", "main"] < PATIENCE_S

    with open_socket(zmq.PUSH) as source:
        source.connect(f"ipc://{broker.folder}/in")
        source.send(normal(4))
        eventually(lambda: scrape(broker)["pipeline_in_total", "flow"] == 1)
    eventually(lambda: scrape(broker).get(("worker_tensor_bytes", "main", "2"), 0) >= 4000)
    assert scrape(broker)["worker_memory_bytes", "main", "2"] > 1 << 20


def test_the_manual_lists_every_metric(broker):
    names = set(re.findall(r"# TYPE meshcast_(\w+)", get(broker, "/metrics")[1]))
    assert names - set(re.findall(r"\w+", (ROOT / "docs/monitoring.md").read_text())) == set()


def test_other_requests_are_refused_and_idle_peers_hold_nothing_up(broker):
    with ExitStack() as stack:
        peers = [stack.enter_context(socket.create_connection(address(broker))) for _ in range(8)]
        peers[0].sendall(b"GET /metr")
        peers[1].sendall(b"GET /health HTTP/1.1\r\nHost: h\r\nLong: " + b"a" * 17000 + b"\r\n\r\n")
        assert get(broker, "/other")[0] == 404 and get(broker, "/metrics", "POST")[0] == 405
        assert get(broker, "/health?probe=1") == get(broker, "/live") == (200, "ok\n")
        assert get(broker, "/health", "HEAD") == (200, "")
        peers[2].sendall(b"GET /live HTTP/1.1\r\nHost: h\r\n\r\n")
        assert b"connection: close" in peers[2].recv(4096).lower()


def test_a_taken_port_stops_the_start(broker, up):
    second = up("metrics: tcp://{}:{}\n".format(*address(broker)) + mesh("gpu=1"), wait=False)
    second.exit_status = 1
    assert second.process.wait(PATIENCE_S) == 1
    assert re.search("cannot serve metrics on .* in use", second.log())


def test_only_the_broker_loads_the_http_library(broker):
    pids = broker.process.pid, broker.client().workers()[0]["pid"]
    maps = [Path(f"/proc/{pid}/maps").read_text() for pid in pids]
    assert ["libmicrohttpd" in text for text in maps] == [True, False]


def test_health_follows_the_workers_and_the_drain(up, tmp_path):
    link = f"ipc://{tmp_path}/link"
    config = f"{METRICS}workers_listen: {link}\n" + mesh("gpu=1", launch="external")
    broker = up(config, wait=False)
    hello = msgpack.packb({"type": "hello", "v": 1, "rank": 0, "actors": {"a": {"b": {}}}})
    assert get(broker, "/health") == (503, "worker main/0 is down\n")
    assert get(broker, "/live")[0] == 200 and scrape(broker)["worker_up", "main", "0"] == 0
    with open_socket(zmq.DEALER) as worker:
        worker.connect(link)
        worker.send(hello)
        broker.wait_until_ready()
        assert get(broker, "/health") == (200, "ok\n")
        worker.send(msgpack.packb({"type": "bye"}))
        eventually(lambda: get(broker, "/health") == (503, "worker main/0 is down: has left\n"))
        table = subprocess.check_output(
            [PROGRAM, "status", "--connect", broker.endpoint], text=True
        )
        assert re.search("memory +tensors +last fault\n.* down .* has left\n", table)
        worker.send(hello)
        client = broker.client()
        client.wait_until_up()
        assert client.ask("a.b", mode="cast")["ok"]
        broker.process.terminate()
        eventually(lambda: get(broker, "/health") == (503, "the broker is draining\n"))
        assert get(broker, "/live")[0] == 200
        broker.process.terminate()
        broker.process.wait(PATIENCE_S)


@contextmanager
def watch(endpoint, *flags, **streams):
    command = [PROGRAM, "status", "--watch", "--interval-ms", "20", "--connect", endpoint, *flags]
    env = {**os.environ, "TERM": "xterm"}
    streams = streams or {"stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, **streams) as process:
        try:
            yield process
            process.terminate()
            process.communicate(timeout=PATIENCE_S)
            assert process.returncode == 0
        finally:
            process.kill()


def test_plain_frames_show_each_worker_and_outlive_the_broker(up, tmp_path):
    config = f"listen: ipc://{tmp_path}/s\n" + mesh("host=2,gpu=2")
    broker = up(config)

    def see(pattern):
        line = eventually(lambda: re.search(pattern, process.stdout.readline())).string
        assert "\033" not in line

    with watch(broker.endpoint) as process:
        client = broker.client()
        for _ in range(3):
            client.send("worker.sleep", {"ms": 600_000}, select="host=1,gpu=1", id=1)
        see(r"^1 +idle +0 +0/s +[\d.]+M +busy +3 +0/s +[\d.]+M$")
        client.send("broker.cancel", {"id": 1})
        client.send("worker.echo", select="host=0,gpu=0")
        see(r"^0 +idle +0 +(?!0/s)[\d.]+/s .* idle +0 +0/s")
        broker.process.terminate()
        see("^waiting: ")
        broker.process.wait(PATIENCE_S)
        up(config)
        see("^main host=2,gpu=2: 4/4 up")


def test_json_frames_are_lines(broker):
    with watch(broker.endpoint, "--json") as process:
        first, second = (json.loads(process.stdout.readline()) for _ in range(2))
    assert first["uptime_ms"] < second["uptime_ms"]


class Terminal:
    def __init__(self, stack, columns, lines):
        self.near, self.far = pty.openpty()
        stack.callback(os.close, self.near)
        stack.callback(os.close, self.far)
        self.text = ""
        self.resize(columns, lines)

    def resize(self, columns, lines):
        fcntl.ioctl(self.near, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def read(self):
        while select.select([self.near], [], [], 0)[0]:
            self.text += os.read(self.near, 1 << 16).decode()
        return self.text

    def screen(self):
        """The lines of the last whole frame."""
        frames = re.sub(r"\033\[[\d;]*m", "", self.read()).split("\033[1H")
        return re.findall("\033\\[K([^\033]*)", frames[-2]) if len(frames) > 2 else []


@pytest.mark.parametrize("shape", ["host=32,gpu=8", "w=256", "a=2,b=64,c=2"])
def test_256_workers_fit_a_terminal_as_it_shrinks(up, tmp_path, shape):
    config = f"listen: ipc://{tmp_path}/s\nworkers_listen: ipc://{tmp_path}/link\n"
    up(config + mesh(shape, launch="external"), wait=False)
    with ExitStack() as stack:
        terminal = Terminal(stack, 1, 1)
        stack.enter_context(watch(f"ipc://{tmp_path}/s", stdout=terminal.far, stdin=terminal.far))
        for columns, lines, cell in (250, 70, " DOWN "), (90, 24, " XXX"), (80, 14, "X"):
            terminal.resize(columns, lines)

            def drawn(cell=cell):
                screen = terminal.screen()
                return (
                    "".join(screen[3:]).count(cell) == 256
                    and (cell != "X" or "X down" in screen[1])
                    and screen
                )

            screen = eventually(drawn)
            assert len(screen) <= lines and max(map(len, screen)) <= columns


@pytest.mark.parametrize("how", [b"q", signal.SIGINT, signal.SIGHUP, signal.SIGTSTP])
def test_the_terminal_is_restored(broker, how):
    with ExitStack() as stack:
        terminal = Terminal(stack, 80, 24)
        cooked = termios.tcgetattr(terminal.far)
        process = stack.enter_context(
            watch(broker.endpoint, stdout=terminal.far, stdin=terminal.far)
        )
        eventually(lambda: "idle" in "".join(terminal.screen()))
        assert termios.tcgetattr(terminal.far) != cooked
        if how == b"q":
            os.write(terminal.near, how)
        else:
            process.send_signal(how)
        eventually(lambda: terminal.read().endswith("\033[?7h\033[?25h\033[?1049l"))
        eventually(lambda: termios.tcgetattr(terminal.far) == cooked)
        if how == signal.SIGTSTP:
            os.waitid(os.P_PID, process.pid, os.WSTOPPED)
            process.send_signal(signal.SIGCONT)
            eventually(lambda: terminal.read().count("\033[?1049h") == 2)


def test_status_takes_keys_and_a_watch_does_not_wait_on_a_refused_one(up, tmp_path):
    for name in "ab":
        subprocess.run([PROGRAM, "keygen", name], cwd=tmp_path, check=True, capture_output=True)
    broker = up("security: {key: a.key_secret, clients: [b.key]}\n" + mesh("gpu=1"), tmp_path)

    def status(*flags):
        command = [PROGRAM, "status", "--connect", broker.endpoint, "--broker-key", "a.key", *flags]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE_S
        )

    assert "mesh main" in status("--key", "b.key_secret").stdout
    refused = status("--key", "a.key_secret", "--watch")
    assert refused.returncode == 1 and "refused the key" in refused.stderr
