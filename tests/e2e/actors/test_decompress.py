"""decompress, on what HDF5's bitshuffle and LZ4 filters and the lz4 package write."""

import io

import numpy as np
import pytest
from harness import Broker, array, mesh, tensor

h5py = pytest.importorskip("h5py")
hdf5plugin = pytest.importorskip("hdf5plugin")
lz4_block = pytest.importorskip("lz4.block")
lz4_frame = pytest.importorskip("lz4.frame")


@pytest.fixture(scope="module")
def client(backend, tmp_path_factory):
    devices, env = backend
    with Broker(tmp_path_factory.mktemp("mesh"), mesh("w=1", devices), env) as broker:
        yield broker.client()


def chunk(x, compression):
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = file.create_dataset("x", data=x, chunks=x.shape, **compression)
        skipped_filters, data = dataset.id.read_direct_chunk((0,) * x.ndim)
    assert not skipped_filters
    return data


def counts(shape, dtype="uint16"):
    return np.random.default_rng(0).poisson(0.3, shape).astype(dtype)


def random_bits(count, dtype):
    return np.frombuffer(np.random.default_rng(1).bytes(count * np.dtype(dtype).itemsize), dtype)


def arguments(data, codec, x):
    return {"x": data, "codec": codec, "dtype": x.dtype.name, "shape": x.shape}


def check(client, data, codec, x):
    assert client.call("tensor.decompress", arguments(data, codec, x)) == [tensor(x)]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "int64"])
def test_bslz4(client, dtype):
    for x in (counts((93, 211), dtype), *(random_bits(n, dtype) for n in (1, 7, 8, 135, 8192))):
        for block in (0, 8, 136):
            check(client, chunk(x, hdf5plugin.Bitshuffle(block, "lz4")), "bslz4", x)


def test_each_framing_of_lz4(client):
    for x in (counts((93, 211)), random_bits(999, "int32"), np.zeros(1 << 16), counts(1)):
        bare = lz4_block.compress(x.tobytes(), store_size=False)
        check(client, bare, "lz4", x)
        check(client, x.nbytes.to_bytes(4, "big") + bare, "lz4", x)
        check(client, lz4_block.compress(x.tobytes()), "lz4", x)
        for block in (0, 1000):
            check(client, chunk(x, hdf5plugin.LZ4(block)), "lz4", x)
    check(client, lz4_block.compress(b""), "lz4", counts(0))


def test_the_data_may_be_a_tensor_a_name_or_the_input_of_a_run(client):
    x = counts((20, 30))
    data = chunk(x, hdf5plugin.Bitshuffle())
    as_tensor = tensor(np.frombuffer(data, np.uint8))
    client.call("tensor.put", {"x": as_tensor, "out": "held"})
    steps = [
        {"op": "decompress", "args": arguments(None, "bslz4", x)},
        {"op": "histogram", "args": {"bins": 4, "range": [0, 4]}},
    ]
    for given in (data, as_tensor, "held"):
        check(client, given, "bslz4", x)
        (result,) = client.call("worker.run", {"steps": steps, "x": given})
        assert np.array_equal(array(result), np.histogram(x, 4, (0, 4))[0])


def test_bad_data_is_refused_with_its_cause(client):
    x = counts(9001)
    good = chunk(x, hdf5plugin.Bitshuffle())
    huge = np.broadcast_to(x[0], 1 << 40)

    def refused(text, data, codec="bslz4", like=x):
        client.fails("bad_argument", text, "tensor.decompress", arguments(data, codec, like))

    def with_number(at, number):
        return good[:at] + number.to_bytes(4, "big") + good[at + 4 :]

    refused("its header alone takes 12", good[:11])
    refused("header gives 18002 bytes, but dtype and shape give 18000", good, like=x[1:])
    refused("too few to give", huge.nbytes.to_bytes(8, "big") + good[8:], like=huge)
    refused("blocks of 0 bytes", with_number(8, 0))
    refused("not whole groups of 8", with_number(8, 8200))
    refused("block 1 is not LZ4 that gives 18000 bytes", with_number(8, 1 << 31))
    refused("block 1 has 4294967295 bytes", with_number(12, 2**32 - 1))
    refused("ends before block 2", good[: 16 + int.from_bytes(good[12:16], "big")])
    refused("1 bytes follow its blocks, and 2 should", good[:-1])
    refused("3 bytes follow its blocks", good + b"\0")
    refused("not an LZ4 block that gives 18002", lz4_block.compress(x[1:].tobytes()), "lz4")
    refused("LZ4 frame", lz4_frame.compress(x.tobytes()), "lz4")
    refused("bytes or a uint8 tensor, not uint16[9001]", tensor(x))
    refused("must be bytes, a tensor", 5)


def test_the_result_counts_against_the_memory_limit(up):
    x = np.zeros(1 << 20, np.uint8)
    args = arguments(lz4_block.compress(x.tobytes()), "lz4", x)
    client = up(mesh("w=1", memory_bytes=100000)).client()
    client.fails("out_of_memory", "memory_bytes", "tensor.decompress", args)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "complex64", "uint64"])
def test_big_endian_elements_are_swapped(client, dtype):
    x = (counts(37) * 3 + 1).astype(dtype)
    swapped = x.byteswap().tobytes()
    for codec, data in (("none", swapped), ("lz4", lz4_block.compress(swapped))):
        args = arguments(data, codec, x) | {"big_endian": True}
        assert client.call("tensor.decompress", args) == [tensor(x)]
    client.fails("bad_argument", "it has 2 bytes", "tensor.decompress", arguments(b"12", "none", x))
