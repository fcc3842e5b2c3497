"""examples/camera between imagezmq's sender and hub, and examples/bsread with PSI's sender."""

import importlib.util
import json

import numpy as np
import pytest
import zmq
from harness import PATIENCE_S, open_socket
from peers import Example, free_ports, running

BSREAD_SENDER = """
import sys, numpy
from bsread.sender import Sender
port, path, compression = sys.argv[1:]
with Sender(address="tcp://127.0.0.1", port=int(port), start_pulse_id=100,
            data_compression=compression, data_header_compression=compression) as sender:
    for i, image in enumerate(numpy.load(path)):
        sender.send(data={"CHARGE": i % 3 * 0.5, "MODE": "lasing", "CAMERA:FPICTURE": image,
                          "TRACE": numpy.arange(9.0), "OFF": None})
    sys.stdin.read()
"""


def test_imagezmqs_default_camera_reaches_its_hub(tmp_path):
    imagezmq = pytest.importorskip("imagezmq")
    images = np.random.default_rng(0).integers(0, 256, (10, 48, 64, 3), np.uint8)
    cameras, hub_at = f"ipc://{tmp_path}/cameras", f"ipc://{tmp_path}/hub"
    with (
        Example("camera", tmp_path, CAMERAS=cameras, HUB=hub_at) as example,
        imagezmq.ImageSender(cameras) as camera,
        imagezmq.ImageHub(hub_at) as hub,
    ):
        camera.zmq_socket.rcvtimeo = hub.zmq_socket.rcvtimeo = PATIENCE_S * 1000
        for image in images:
            assert camera.send_image("porch", image) == b"OK"
        for image in images:
            name, grey = hub.recv_image()
            hub.send_reply()
            assert (name, grey.dtype) == ("porch", np.uint8)
            assert np.array_equal(grey, image.sum(axis=2) // 3)
        example.wait_for(out=len(images))


@pytest.mark.skipif(not importlib.util.find_spec("bsread"), reason="psi-bsread is not installed")
@pytest.mark.parametrize(
    ("compression", "dtype"),
    [("none", "<u2"), ("lz4", "<u2"), ("bitshuffle_lz4", "<u2"), ("bitshuffle_lz4", ">u2")],
)
def test_bsreads_sender_gives_its_channel(tmp_path, compression, dtype):
    images = np.random.default_rng(0).poisson(9, (6, 75, 101)).astype(dtype)
    np.save(tmp_path / "images.npy", images)
    (port,), profiles = free_ports(1), f"ipc://{tmp_path}/profiles"
    with (
        Example("bsread", tmp_path, SOURCE=f"tcp://127.0.0.1:{port}", PROFILES=profiles) as example,
        running("-c", BSREAD_SENDER, port, tmp_path / "images.npy", compression),
        open_socket(zmq.PULL) as consumer,
    ):
        consumer.connect(profiles)
        for i in (1, 2, 4, 5):
            header, data = consumer.recv_multipart()
            scalars = {"pulse_id": 100 + i, "CHARGE": i % 3 * 0.5, "MODE": "lasing", "OFF": None}
            assert json.loads(header).items() >= scalars.items()
            assert np.array_equal(np.frombuffer(data, np.int64), images[i].sum(axis=0))
        example.wait_for(out=4, filtered=2, missed=0)
