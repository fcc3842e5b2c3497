"""examples/karabo, between karabo-bridge's simulator and its client."""

import numpy as np
import pytest
from harness import PATIENCE_S
from peers import Example, running

karabo_bridge = pytest.importorskip("karabo_bridge")

SEED, TRAINS = 1, 4
SERVER = f"""
import itertools, sys, numpy, karabo_bridge.server
numpy.random.seed({SEED})
server = karabo_bridge.server.SimServer(sys.argv[1], protocol_version=sys.argv[2], raw=True)
server.data = itertools.islice(server.data, {TRAINS})
server.loop()
sys.stdin.read()
"""


@pytest.mark.parametrize("version", ["2.2", "1.0"])
def test_trains_with_hits_come_back_corrected(tmp_path, version):
    # The simulator's values are uniform in [1500, 1600). A quarter of them make a photon in each of
    # 62 pixels, and in no other, so a train has about 992.
    random = np.random.default_rng(0)
    dark = random.uniform(1545, 1555, (16, 128, 512, 1)).astype(np.float32)
    gain = random.uniform(0.9, 1.1, dark.shape).astype(np.float32)
    bright = random.choice(dark.size, 62, replace=False)
    dark.flat[bright], gain.flat[bright] = 1549.5, 4
    np.save(tmp_path / "dark.npy", dark)
    np.save(tmp_path / "gain.npy", gain)

    np.random.seed(SEED)
    simulated, kept = karabo_bridge.simulation.data_generator(raw=True), 0
    bridge, corrected = f"ipc://{tmp_path}/bridge", f"ipc://{tmp_path}/corrected"
    with (
        Example("karabo", tmp_path, BRIDGE=bridge, CORRECTED=corrected) as example,
        running("-c", SERVER, bridge, version),
        karabo_bridge.Client(corrected, timeout=PATIENCE_S) as client,
    ):
        for train_id in range(10**10, 10**10 + TRAINS):
            ((source, sent),) = next(simulated)[0].items()
            wanted = (sent["image.data"] - dark) * gain
            photons = np.count_nonzero(wanted > 100)
            if photons < 1000:
                continue
            kept += 1
            data, metadata = client.next()
            assert metadata[source]["timestamp.tid"] == train_id
            assert data[source]["photons"] == photons
            assert data[source]["modulesPresent"] == sent["modulesPresent"]
            assert data[source]["image.data"].dtype == wanted.dtype
            assert np.array_equal(data[source]["image.data"], wanted)
        assert 0 < kept < TRAINS
        example.wait_for(out=kept, filtered=TRAINS - kept, missed=0)
