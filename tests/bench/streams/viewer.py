"""How old the frames are that a viewer sees, when it reads 5 a second of a stream of 100.

    MESHCAST=build/meshcast python tests/bench/streams/viewer.py [SECONDS]

One pipeline has an output, and a viewer, for each way to set that up. The viewers' sockets have
ZeroMQ's defaults.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import zmq

STREAM_HZ, VIEWER_HZ = 100, 5
SIDES = (32, 512)  # of a uint16 frame
OUTPUTS: dict[str, dict[str, object]] = {
    "pub, drop": {"socket": "pub", "when_full": "drop"},
    "pub, latest, max_hz: 5": {"socket": "pub", "when_full": "latest", "max_hz": VIEWER_HZ},
    "rep, latest": {"socket": "rep", "when_full": "latest"},
}


def produce(endpoint: str, side: int, stop: threading.Event) -> None:
    frame = bytes(2 * side * side)
    with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
        socket.linger = 0
        socket.connect(endpoint)
        due = time.monotonic()
        while not stop.wait(due - time.monotonic()):
            header = {"dtype": "uint16", "shape": [side, side], "made": time.monotonic()}
            socket.send_multipart([json.dumps(header).encode(), frame], copy=False)
            due += 1 / STREAM_HZ


def oldest_seen(endpoint: str, asks: bool, seconds: float) -> float:
    ages = []
    with zmq.Context() as context, context.socket(zmq.REQ if asks else zmq.SUB) as socket:
        socket.linger, socket.rcvtimeo = 0, 10_000
        socket.connect(endpoint)
        if not asks:
            socket.subscribe(b"")
        for _ in range(int(seconds * VIEWER_HZ)):
            if asks:
                socket.send(b"next")
            header = json.loads(socket.recv_multipart()[0])
            ages.append(time.monotonic() - header["made"])
            time.sleep(1 / VIEWER_HZ)
    return float(max(ages))


def endpoints_of(program: str, broker: str) -> tuple[str, list[str]]:
    status = subprocess.check_output([program, "status", "--json", "--connect", broker])
    pipeline = json.loads(status)["pipelines"]["p"]
    return pipeline["from"], [output["endpoint"] for output in pipeline["to"]]


def measure(program: str, config: Path, side: int, seconds: float) -> list[float]:
    stop = threading.Event()
    command = [program, "up", "--log-level", "error", str(config)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as broker:
        try:
            assert broker.stdout
            source, outputs = endpoints_of(program, broker.stdout.readline().split()[1])
            threading.Thread(target=produce, args=(source, side, stop), daemon=True).start()
            asks = [keys["socket"] == "rep" for keys in OUTPUTS.values()]
            with ThreadPoolExecutor(len(outputs)) as pool:
                return list(pool.map(oldest_seen, outputs, asks, [seconds] * len(outputs)))
        finally:
            stop.set()
            broker.terminate()


def main() -> None:
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 12
    port = {"bind": "tcp://127.0.0.1:*", "format": "pyzmq"}
    pipeline = {"from": {"socket": "pull"} | port, "to": [keys | port for keys in OUTPUTS.values()]}
    mesh = {"shape": "w=1", "devices": "cpu", "launch": "thread"}
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "mesh.yaml"
        top = {"listen": port["bind"], "meshes": {"main": mesh}, "pipelines": {"p": pipeline}}
        config.write_text(json.dumps(top))
        for side in SIDES:
            ages = measure(os.environ.get("MESHCAST", "build/meshcast"), config, side, seconds)
            for name, age in zip(OUTPUTS, ages, strict=True):
                print(f"{side} x {side}  {name:24} oldest frame {age:6.3f} s")


if __name__ == "__main__":
    main()
