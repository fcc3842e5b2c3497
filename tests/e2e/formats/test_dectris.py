"""Format dectris, with series that are built here. tests/streams has the Eiger simulator."""

import struct
from collections import namedtuple

import numpy as np
import pytest
from detector_data import IMAGE, bare_lz4, bslz4, text
from harness import tensor

Tag = namedtuple("Tag", "number value")
TIMES = {"start_time": 1, "stop_time": 3, "real_time": 2}


def cbor(value):
    def head(major, number):
        return bytes([major << 5 | 27]) + struct.pack(">Q", number)

    match value:
        case Tag():
            return head(6, value.number) + cbor(value.value)
        case None:
            return b"\xf6"
        case int():
            return head(0, value) if value >= 0 else head(1, -1 - value)
        case float():
            return b"\xfb" + struct.pack(">d", value)
        case bytes():
            return head(2, len(value)) + value
        case str():
            return head(3, len(value.encode())) + value.encode()
        case list():
            return head(4, len(value)) + b"".join(map(cbor, value))
    return b"\xbf" + b"".join(cbor(key) + cbor(item) for key, item in value.items()) + b"\xff"


def stream2(**fields):
    return b"\xd9\xd9\xf7" + cbor(fields)


def channel(elements, shape=IMAGE.shape):
    packed = elements if isinstance(elements, bytes) else Tag(56500, elements)
    return Tag(40, [list(shape), Tag(69, packed)])


def image2(number=0, **channels):
    return stream2(type="image", series_id=7, image_id=number, data=channels)


def image1(blob, encoding, number=0, **changes):
    description = {"shape": IMAGE.shape[::-1], "type": "uint16", "size": len(blob)} | changes
    return [
        text(htype="dimage-1.0", series=7, frame=number, hash=""),
        text(htype="dimage_d-1.0", encoding=encoding, **description),
        blob,
        text(htype="dconfig-1.0", **TIMES),
    ]


START1 = [text(htype="dheader-1.0", series=7, header_detail="basic"), text(nimages=2)]
END1 = text(htype="dseries_end-1.0", series=7)


def test_stream1_in_each_encoding(pipe):
    p = pipe(format="dectris", pick="ignored")
    meta = {"type": "image", "series_id": 7, "image_id": 0, "hash": ""} | TIMES
    for encoding, blob in {
        "bs16-lz4<": bslz4(IMAGE),
        "lz4<": bare_lz4(IMAGE.tobytes()),
        "<": IMAGE.tobytes(),
        ">": IMAGE.byteswap().tobytes(),
    }.items():
        assert p.read(*image1(blob, encoding)) == (tensor(IMAGE), meta)
    appended = p.read(*image1(IMAGE.tobytes(), "<"), b"sample 4")
    assert appended[1] == meta | {"user_data": "sample 4"}


def test_a_stream1_start_has_the_settings_and_tables(pipe):
    tables = {"flatfield": IMAGE.astype("f4"), "pixel_mask": IMAGE.astype("u4")}
    tables["countrate_table"] = np.ones((5, 2), "f4")
    frames = [text(htype="dheader-1.0", series=7, header_detail="all"), text(nimages=2)]
    for x in tables.values():
        frames += [text(htype="table", shape=x.shape[::-1], type=x.dtype.name), x.tobytes()]
    meta = {"type": "start", "series_id": 7, "header_detail": "all", "nimages": 2}
    meta |= {name: tensor(x) for name, x in tables.items()}
    assert pipe(format="dectris").read(*frames, b"\xff") == (None, meta | {"user_data": b"\xff"})


def test_stream2_in_each_compression(pipe):
    p = pipe(format="dectris", pick="threshold_2")
    block = bare_lz4(IMAGE.tobytes())
    framed = struct.pack(">QII", IMAGE.nbytes, 1 << 20, len(block)) + block
    for elements in (["bslz4", 2, bslz4(IMAGE)], ["lz4", 0, framed], IMAGE.tobytes()):
        frame = image2(threshold_1=channel(bytes(IMAGE.nbytes)), threshold_2=channel(elements))
        assert p.read(frame) == (tensor(IMAGE), {"type": "image", "series_id": 7, "image_id": 0})

    plain = {"type": "start", "user_data": [None, -3, 0.5, b"\0", 2**64 - 1]}
    _, meta = p.read(stream2(**plain, date=Tag(0, "2024"), mask={"t": channel(IMAGE.tobytes())}))
    assert meta == plain | {"date": "2024", "mask": {"t": tensor(IMAGE)}}


@pytest.mark.parametrize("version", [1, 2])
def test_a_series_keeps_its_order_even_when_it_is_one_message(pipe, version):
    step = {"op": "eval", "select": "?", "args": {"expr": "sum(x)"}}
    p = pipe(format="dectris", sequence="image_id", steps=[step])
    blob = bslz4(IMAGE)
    if version == 1:
        p.send(*START1, *image1(blob, "bs16-lz4<"), *image1(blob, "bs16-lz4<", 3), END1)
    else:
        images = [image2(number, t=channel(["bslz4", 2, blob])) for number in (0, 3)]
        p.send(stream2(type="start"), *images, stream2(type="end"))
    got, total = [p.receive() for _ in range(4)], tensor(IMAGE.sum(dtype=np.int64))
    assert [x for x, _ in got] == [None, total, total, None]
    assert [meta["type"] for _, meta in got] == ["start", "image", "image", "end"]
    p.streams.wait_for(out=4, errors=0, missed=2)


def test_a_fault_names_its_frame_and_the_stream_goes_on(pipe):
    p = pipe(format="dectris")
    blob = bslz4(IMAGE)
    good = image1(blob, "bs16-lz4<")
    assert p.refuses("frame 3 is missing", *good[:3])["image_id"] == 0
    p.refuses("frame 1: ", good[0], b"{", *good[2:])
    p.refuses("frame 1: the encoding of uint16 is bs16-lz4<", *image1(blob, "bs32-lz4<"))
    p.refuses("frame 2: it has 3 bytes, and frame 1 says", *good[:2], b"abc", good[3])
    p.refuses("frame 2: it is not bslz4 of uint16[2, 2]", *image1(blob, "bs16-lz4<", shape=[2, 2]))
    p.refuses("once decompressed; limits", *image1(blob, "lz4<", shape=[2**20, 2**20]))
    p.refuses("block 1 is not LZ4", *image1(blob[:16] + bytes(len(blob) - 16), "bs16-lz4<"))
    p.refuses("frame 0: htype must be one of", text(htype="dimage-2.0"))
    p.refuses("frame 1 is missing", START1[0])

    plain = channel(IMAGE.tobytes())
    p.refuses("2 channels, so pick must name one: a, b", image2(a=plain, b=plain))
    p.refuses("the CBOR is cut short", image2(a=plain)[:-9])
    p.refuses("the CBOR is cut short", b"\xd9\xd9\xf7\x9b" + b"\xff" * 8)
    p.refuses("the CBOR is cut short", b"\xd9\xd9\xf7\x5b" + b"\xff" * 8)
    p.refuses("nests more than", b"\xd9\xd9\xf7" + b"\x81" * 100_000)
    p.refuses("element size of 2", image2(a=channel(["bslz4", 4, blob])))
    p.refuses("uint16[3, 3] needs 18 bytes", image2(a=channel(IMAGE.tobytes(), (3, 3))))
    assert p.read(*good)[0] == tensor(IMAGE)
