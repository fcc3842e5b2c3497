"""The status page in headless Chromium."""

import json
import os
import subprocess
import threading
import time
from html.parser import HTMLParser

import numpy as np
import pytest
from harness import PATIENCE_S, Client, eventually, normal, open_socket
from streams import Streams, message, port
from web import METRICS, address, get
from zmq import PUSH

MARKUP = "<img src=x onerror=document.title=1><script>document.title=1</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html[html.index("<body") : html.index("</main>")])

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + " "

    def find(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]


def chromium(broker, *flags):
    """It can resolve no name, so it reaches nothing but the broker."""
    host, number = address(broker)
    ran = subprocess.run(
        [
            *["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server"],
            *["--disable-background-networking", "--disable-component-update", "--no-first-run"],
            *["--enable-logging=stderr", "--virtual-time-budget=3500", "--hide-scrollbars"],
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={broker.folder}/profile",
            *flags,
            f"http://{host}:{number}/",
        ],
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=True,
    )
    assert ":CONSOLE" not in ran.stderr, ran.stderr
    return ran.stdout


def look(broker):
    return Page(chromium(broker, "--dump-dom"))


def start(folder, shape, pipelines, **keys):
    meshes = {"main": {"shape": shape, "devices": "cpu", "launch": "thread", **keys}}
    return Streams(
        folder, f"{METRICS}meshes: {json.dumps(meshes)}\npipelines: {json.dumps(pipelines)}"
    )


def pipeline(expr, **keys):
    step = {"op": "eval", "select": "?", "args": {"expr": expr}}
    return {"from": port("pull"), "steps": [step], **keys}


def rings(seed):
    y, x = np.mgrid[-128:128, -192:192]
    radius = np.hypot(x, y)
    mean = 30 * np.exp(-radius / 90) * (1 + np.cos(radius / 5) ** 8)
    return np.random.default_rng(seed).poisson(mean).astype(np.uint16)


@pytest.mark.parametrize("with_preview", [False, True])
def test_the_page_shows_meshes_and_pipelines(tmp_path, with_preview):
    keys = {"preview": with_preview, "to": port("push")}
    with start(tmp_path, "host=2,gpu=3", {"p": pipeline("x * 2", **keys)}) as streams:
        streams.consumer()
        streams.producer().send(message(rings(0)))
        output = streams.wait_for(out=1)["to"][0]["endpoint"]
        page = look(streams)
        assert (
            len([cell for cell in page.find("td") if cell.get("class") in ("up", "idle")]) == 6
        ), page.text
        for text in ["host=2,gpu=3", "6 of 6 up", "Pipeline p running", "tensor.eval", output]:
            assert text in page.text
        assert len(page.find("img")) == with_preview
        assert ("uint16[256, 384]" in page.text) == with_preview


def test_errors_stay_text(tmp_path):
    with start(tmp_path, "w=1", {"p": pipeline("x")}) as streams:
        streams.producer().send(
            message([1.0]).replace(b"\xa7float64", b"\xd9\x45" + MARKUP.encode())
        )
        streams.wait_for(errors=1)
        page = look(streams)
        assert "<img src=x onerror=" in page.text
        assert not page.find("img") and not page.find("script")


def test_a_large_mesh_and_a_spectrum(tmp_path):
    with start(tmp_path, "w=100", {"p": pipeline("x", preview=True)}) as streams:
        streams.producer().send(message(np.array([1, 5, np.nan, 3], np.float32)))
        streams.wait_for(out=1)
        page = look(streams)
        assert len([cell for cell in page.find("td") if "title" in cell]) == 100
        assert "from 1 to 5" in page.text


@pytest.mark.skipif("MESHCAST_PICTURE" not in os.environ, reason="it only makes a picture")
def test_the_manuals_picture(tmp_path):
    pipelines = {"p": pipeline("(x - 1.0) * 0.5", preview=True, to=port("pub", when_full="latest"))}
    with start(tmp_path, "host=2,gpu=4", pipelines, launch="process") as streams:
        status, done = streams.status(), threading.Event()
        streams.attach("sub", status["to"][0]["endpoint"], subscribe=b"", rcvhwm=0)

        def load():
            with open_socket(PUSH) as producer, (client := Client(streams.endpoint)).socket:
                producer.connect(status["from"])
                frame, began = message(rings(0)), time.monotonic()
                producer.send(message(normal(3)).replace(b"float32", b"float64"))
                while not done.wait(0.03 + 0.02 * np.sin((time.monotonic() - began) / 15)):
                    producer.send(frame)
                    client.call("worker.echo")

        thread = threading.Thread(target=load)
        thread.start()
        try:
            for samples in range(int(os.environ.get("MESHCAST_SAMPLES", 58))):
                eventually(lambda n=samples: time.sleep(1) or len(history(streams)) > n)
            picture = os.environ["MESHCAST_PICTURE"]
            chromium(streams, "--window-size=1130,1040", f"--screenshot={picture}")
        finally:
            done.set()
            thread.join()
    assert os.path.getsize(picture)


def history(broker):
    return json.loads(get(broker, "/status.json")[1])["history"]
