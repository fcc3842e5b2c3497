"""Format gnuradio, and the blocks that it and format raw cut. tests/streams has GNU Radio."""

import struct

import msgpack
import numpy as np
import pytest
from harness import array, tensor
from streams import unpack

FALSE = b"\x01"


def symbol(name):
    return b"\x02" + struct.pack(">H", len(name)) + name.encode()


def tag(offset, value=b"\x00"):
    return struct.pack("<Q", offset) + symbol("key") + value + FALSE


def frame(offset, samples, *tags):
    head = b"\xf0\x5f\x01" + struct.pack("<QQ", offset, len(tags))
    return head + b"".join(tags) + np.asarray(samples, np.int32).tobytes()


def cell(name, value):
    return b"\x09\x07" + symbol(name) + value


PMTS = {
    b"\x00": True,
    b"\x06": None,
    symbol("text"): "text",
    struct.pack(">Bi", 0x03, -5): -5,
    struct.pack(">Bq", 0x0D, 2**40): 2**40,
    struct.pack(">BQ", 0x0B, 7): 7,
    struct.pack(">Bdd", 0x05, 1, 2): [1, 2],
    struct.pack(">BIBQBd", 0x0C, 2, 0x0B, 7, 0x04, 0.5): [7, 0.5],
    struct.pack(">BBIBx2h", 0x0A, 3, 2, 1, -1, 2): [-1, 2],
    struct.pack(">BBIBx2f", 0x0A, 10, 1, 1, 1, 2): [[1, 2]],
    b"\x07\x00\x01": [True, False],
    b"".join(cell(f"k{i}", b"\x00") for i in range(99)) + b"\x06": {
        f"k{i}": True for i in range(99)
    },
}
TAGGED = frame(100, [1, 2, 3], *(tag(101, pmt) for pmt in PMTS))


def test_tags_are_plain_values(pipe):
    x, meta = pipe(format="gnuradio", dtype="int32").read(TAGGED)
    assert (array(x).tolist(), meta["offset"]) == ([1, 2, 3], 100)
    assert meta["tags"][0] == {"offset": 101, "key": "key", "value": True, "source": False}
    assert [each["value"] for each in meta["tags"]] == list(PMTS.values())


def test_tags_are_written_back_to_the_byte(pipe):
    p = pipe(format="gnuradio", dtype="int32", to={"format": "gnuradio"})
    p.send(b"topic", TAGGED)
    assert p.consumer.recv_multipart() == [b"topic", TAGGED]


def test_an_output_writes_a_changed_tag_and_keeps_each_on_an_item(pipe):
    p = pipe(to={"format": "gnuradio", "vlen": 2})
    stale = (symbol("key") + struct.pack(">BQ", 0x0B, 7) + FALSE).hex()
    tags = [{"offset": 500, "key": "key", "value": 8, "pmt": stale}, {"key": "key", "value": True}]
    x = np.arange(4, dtype=np.int32)
    p.send(msgpack.packb({"x": tensor(x), "meta": {"offset": 10, "tags": tags}}))
    assert p.consumer.recv() == frame(10, x, tag(11, struct.pack(">Bi", 3, 8)), tag(10))
    p.refuses("not whole items of vlen 2", msgpack.packb({"x": tensor(x[:3])}))
    p.refuses(
        "meta: tag 0: it must be a map", msgpack.packb({"x": tensor(x), "meta": {"tags": [1]}})
    )


def test_a_fault_names_its_cause(pipe):
    p = pipe(format="gnuradio", dtype="int32", block=4)
    p.refuses("frame 0: it has no header of tags; turn on pass_tags", bytes(40))
    p.refuses("too few for 4294967296 tags", b"\xf0\x5f\x01" + struct.pack("<QQ", 0, 2**32))
    p.refuses("tag 0: at byte 38, it is cut short", frame(0, [], tag(0, b"\x0c\xff\xff\xff\xff")))
    p.refuses("nest more than 10 deep", frame(0, [], tag(0, b"\x07" * 9999)))
    p.refuses("and the frame has 5 after its tags", frame(0, [1]) + b"\0")
    assert array(p.read(frame(0, [1, 2, 3, 4, 5, 6]))[0]).tolist() == [1, 2, 3, 4]
    p.refuses("the offset rose by 3 after 6 items; dtype and vlen", frame(3, [1, 2]))


def blocks_of(run, block, overlap):
    """The last is short, unless the others have all of the run."""
    starts = range(0, max(len(run) - overlap, 1) if len(run) >= block else 1, block - overlap)
    return [run[start : start + block] for start in starts]


@pytest.mark.parametrize(("block", "overlap", "vlen"), [(16, 0, 1), (16, 6, 2), (16, 15, 1)])
def test_blocks_overlap_keep_their_tags_and_never_cross_a_gap(pipe, block, overlap, vlen):
    p = pipe(format="gnuradio", dtype="int32", block=block, overlap=overlap, vlen=vlen)
    random, wanted = np.random.default_rng(block + overlap), []
    for first, last in [(50, 190), (200, 203), (300, 364), (0, 77)]:  # offsets; then a restart
        items = np.arange(first, last)
        for piece in np.split(items, np.sort(random.integers(1, len(items), len(items) // 9))):
            if len(piece):
                tags = [tag(offset) for offset in piece[::-1] if offset % 7 == 0]
                p.send(frame(piece[0], piece.repeat(vlen), *tags))
        wanted += blocks_of(items.repeat(vlen).tolist(), block, overlap)
    p.streams.wait_for(missed=10 + 97)
    p.streams.process.terminate()
    for values in wanted:
        x, meta = p.receive()
        assert (array(x).tolist(), meta["offset"]) == (values, values[0])
        assert [each["offset"] for each in meta["tags"]] == sorted(
            {v for v in values if v % 7 == 0}
        )
    p.streams.process.wait()
    assert f"{len(wanted)} in, {len(wanted)} out" in p.streams.log()


@pytest.mark.parametrize("tail", ["short", "pad", "error"])
def test_a_refused_raw_frame_is_a_gap(pipe, tail):
    p = pipe(format="raw", dtype="int16", block=4, overlap=1, tail=tail, to={"format": "raw"})
    p.send(b"aabbccddee")
    p.refuses("a multiple of 2 bytes", b"odd")
    p.send(b"wwxxyyzz")
    assert p.consumer.recv() == b"aabbccdd"
    if tail == "error":
        head, rest = p.errors.recv_multipart()
        assert rest == b"ddee"
        assert "has a gap 2 items into a block of 4" in unpack([head])["error"]["message"]
    else:
        assert p.consumer.recv() == (b"ddee" if tail == "short" else b"ddee\0\0\0\0")
    assert p.consumer.recv() == b"wwxxyyzz"
