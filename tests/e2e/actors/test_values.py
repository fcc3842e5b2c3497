"""Exact arithmetic, empty batches and amaxes that are not finite, on every back end."""

import math
import operator
import os
from fractions import Fraction

import numpy as np
import pytest
from harness import Broker, array, eventually, mesh, normal, tensor

SEED = int(os.environ.get("MESHCAST_SEED", "1"))
OPS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


@pytest.fixture(scope="module")
def broker(backend, tmp_path_factory):
    devices, env = backend
    config = "data_dir: data\n" + mesh("w=2", devices)
    with Broker(tmp_path_factory.mktemp("mesh"), config, env) as running:
        yield running


@pytest.fixture(scope="module")
def client(broker):
    return broker.client()


def one(client, op, **args):
    return client.call(f"tensor.{op}", args, mode="first", select="w=0")


def integers(dice, dtype):
    """The type's edges, those of float32 and float64, and numbers of every length."""
    info = np.iinfo(dtype)
    edges = [0, 1, -1, 2**24 + 1, 2**53 + 1, -(2**53) - 1, info.min, info.max, info.max - 1]
    drawn = dice.integers(info.min, info.max, 12, dtype, endpoint=True).tolist()
    drawn = [n >> int(dice.integers(info.bits)) for n in drawn]
    return np.array([n for n in edges + drawn if info.min <= n <= info.max], dtype)


def saturated(value, dtype):
    info = np.iinfo(dtype)
    return 0 if value != value else math.trunc(min(max(value, info.min), info.max))


def exactly(op, x, y):
    if op == "div" and y == 0:
        return math.inf * x if x else math.nan
    return OPS[op](Fraction(x), y)


@pytest.mark.parametrize("op", OPS)
def test_integer_results_are_exact_and_saturate(client, op):
    dice = np.random.default_rng(SEED)
    long = [(x, y, z) for x in INTEGERS[-2:] for y in INTEGERS[-2:] for z in INTEGERS[-2:]]
    for x_type, y_type, dtype in long + dice.choice(INTEGERS, (12, 3)).tolist():
        x, y = integers(dice, x_type)[:, None], integers(dice, y_type)
        got = array(one(client, op, x=tensor(x), y=tensor(y), dtype=dtype))
        wanted = [[saturated(exactly(op, a, b), dtype) for b in y.tolist()] for [a] in x.tolist()]
        assert got.dtype == dtype and got.tolist() == wanted, (SEED, x_type, y_type, dtype)


@pytest.mark.parametrize("op", OPS)
def test_floats_compute_as_numpys_float64_does(client, op):
    dice = np.random.default_rng(SEED)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.7, 2.0**24, 2.0**60, -(2.0**63), 2.0**64, 1e300]
    values = np.append(edges, dice.standard_normal(20) * 10.0 ** dice.integers(-9, 9, 20))
    for x_type, y_type in ("f8", "f8"), ("f4", "f8"), ("f2", "f4"), ("f8", "i4"):
        with np.errstate(all="ignore"):
            x, y = values.astype(x_type)[:, None], values.astype(y_type)
            wanted = OPS[op](x.astype("f8"), y.astype("f8"))
        args = {"x": tensor(x), "y": tensor(y)}
        got = array(one(client, op, **args, dtype="float64"))
        assert repr(got.tolist()) == repr(wanted.tolist()), (SEED, x_type, y_type)
        if "f8" in (x_type, y_type):
            got = array(one(client, op, **args, dtype="int32"))
            assert got.ravel().tolist() == [saturated(v, "int32") for v in wanted.ravel().tolist()]


@pytest.mark.parametrize("op", OPS)
def test_float32_is_rounded_before_it_is_truncated_as_in_numpy(client, op):
    tenths = (np.arange(1, 100) / 10).astype("f4")
    others = [tenths, tenths.astype("f2"), np.arange(1, 100, dtype="u2"), np.arange(1, 100)]
    pairs = [(tenths[:, None], y) for y in [*others, tenths.astype("f8"), 10, 0.1, 0.7]]
    for x, y in pairs + [(x[:, None], tenths) for x in others]:
        given = tensor(y) if isinstance(y, np.ndarray) else y
        got = array(one(client, op, x=tensor(x), y=given, dtype="int32"))
        assert got.tolist() == OPS[op](x, y).astype("i4").tolist(), (x.dtype, y)


@pytest.mark.parametrize("op", ["silu", "gelu"])
def test_an_activation_keeps_a_whole_float32_far_from_zero(client, op):
    x = np.arange(20, 40, dtype="f4")
    assert array(one(client, op, x=tensor(x), dtype="int8")).tolist() == x.tolist()


@pytest.mark.parametrize(
    "op, x, y, dtype, wanted",
    [
        ("add", np.uint32(2**24), 1, "uint32", 2**24 + 1),
        ("add", np.float32(2**24), 1, "uint32", 2**24 + 1),
        ("add", np.int8(0), 2**53 + 1, "int64", 2**53 + 1),
        ("add", np.int64(2**60 + 1), 2.0, "int64", 2**60 + 3),
        ("add", np.int8(-1), 2**64 - 1, "uint64", 2**64 - 2),
        ("add", np.float64(0.1), 0.2, "float64", 0.1 + 0.2),
        ("sub", np.int64(2**60 + 1), 2**60, "float64", 1.0),
        ("sub", np.int64(2**60 + 1), 2**60, "bool", True),
        ("mul", np.uint64(2**64 - 1), 2**64 - 1, "float64", float((2**64 - 1) ** 2)),
        ("mul", np.float32(0.7), 10, "uint8", 7),
        ("add", np.float32(0.5), 2**24 + 1, "uint32", 2**24 + 1),
        ("mul", np.float32(4097), 4097, "uint32", 4097**2),
        ("div", np.int8(1), 2**60, "bool", True),
        ("div", np.int8(1), 2**60, "float64", 2.0**-60),
    ],
)
def test_a_number_keeps_all_its_bits(client, op, x, y, dtype, wanted):
    assert array(one(client, op, x=tensor(x), y=y, dtype=dtype)).item() == wanted


def test_an_exact_result_applies_scales(client):
    q = one(client, "to_float8_with_scale", x=tensor([1.0, -3.0]), scale=4)
    assert array(one(client, "add", x=q, y=2**40, dtype="int64")).tolist() == [2**40 + 1, 2**40 - 3]


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64, np.int64])
def test_a_numpy_scalar_serves_as_the_scale_of_every_block(client, kind, transpose):
    args = {"x": tensor(normal(4, 6)), "block": [1, 2], "transpose": transpose}
    wanted = one(client, "to_float8_with_scale", scale=3, **args)
    assert one(client, "to_float8_with_scale", scale=tensor(kind(3)), **args) == wanted


def test_activations_keep_float64s_digits_and_long_integers(client):
    x = np.linspace(-6, 6, 25) + 1e-9
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    for op, args, wanted in [
        ("relu", {}, np.maximum(x, 0)),
        ("silu", {}, x / (1 + np.exp(-x))),
        ("gelu", {}, [v * math.erfc(-v / math.sqrt(2)) / 2 for v in x]),
        ("gelu", {"approximate": "tanh"}, x / (1 + np.exp(-2 * inner))),
    ]:
        got = array(one(client, op, x=tensor(x), dtype="float64", **args))
        np.testing.assert_allclose(got, wanted, rtol=1e-13)
        long = one(client, op, x=tensor([2**60 + 1, -(2**60)]), dtype="int64", **args)
        assert array(long).tolist() == [2**60 + 1, 0]


CASTS = [
    ("to_float8_dynamic", {}),
    ("to_float8_dynamic", {"block": [1, 0], "inverse": True}),
    ("to_float8_dynamic", {"block": [128, 128], "over": "*"}),
    ("to_float8_with_scale", {"scale": 2.0}),
    ("to_float8_with_scale", {"scale": tensor(np.float32(2))}),
    ("to_float8_delayed", {"state": "unused"}),
    ("to_mxfp8", {}),
]


@pytest.mark.parametrize("shape", [(0, 32), (0,), (3, 0), (2, 0, 64)])
def test_an_empty_batch_passes_through_every_cast(client, shape):
    x = tensor(np.zeros(shape, "f4"))
    for op, args in CASTS:
        q = one(client, op, x=x, **args)
        assert (q["dtype"], q["shape"], q["data"]) == ("float8_e4m3fn", list(shape), b"")
        assert q.get("scale", q.get("scale_inv"))["data"] == b""
        assert one(client, "from_float8", x=q) == x
        if len(shape) == 2:
            assert one(client, op, x=x, transpose=True, **args)["shape"] == list(shape[::-1])
    client.fails("not_found", "unused", "tensor.get", {"x": "unused"})


def test_an_expert_with_no_tokens(client):
    x, full = tensor(np.zeros((0, 32), "f2")), tensor(normal(5, 32))
    each = [one(client, "to_float8_dynamic", x=item) for item in (x, full, x)]
    assert one(client, "to_float8_many", tensors=[x, full, x]) == each
    assert one(client, "to_float8_many", tensors=[x]) == each[:1]
    assert one(client, "linear", x=each[0], weight=each[1])["shape"] == [0, 5]
    one(client, "save", x=each[0], path="empty.safetensors")
    assert one(client, "load", path="empty.safetensors", name="x")["shape"] == [0, 32]
    by_column = {"x": x, "block": [0, 1]}
    one(client, "to_float8_with_scale", scale=tensor(np.ones(32, "f4")), **by_column)
    wrong = by_column | {"scale": tensor(np.ones(31, "f4"))}
    client.fails("bad_argument", "needs a scale", "tensor.to_float8_with_scale", wrong)


@pytest.mark.parametrize("empty_rank", [0, 1])
def test_an_empty_piece_takes_part_in_a_shared_cast(client, empty_rank):
    full, state = tensor(normal(4, 8)), f"shared{empty_rank}"
    client.call("tensor.put", {"x": full, "out": "piece"})
    nothing = tensor(np.zeros((0, 8), "f4"))
    client.call("tensor.put", {"x": nothing, "out": "piece"}, select=f"w={empty_rank}")
    pieces = {"x": "piece", "over": "w"}
    for block in [0, 0], [0, 1]:
        joined = client.call("tensor.to_float8_dynamic", pieces | {"block": block}, join=0)
        assert joined == one(client, "to_float8_dynamic", x=full, block=block)
    for _ in range(2):
        joined = client.call("tensor.to_float8_delayed", pieces | {"state": state}, join=0)
        assert joined == one(client, "to_float8_delayed", x=full, state=f"alone{empty_rank}")
        client.call("tensor.to_float8_delayed", {"x": nothing, "over": "w", "state": state})
        one(client, "to_float8_delayed", x=nothing, state=f"alone{empty_rank}")
    amax = abs(array(full)).max()
    histories = [
        *client.call("tensor.get", {"x": state}),
        one(client, "get", x=f"alone{empty_rank}"),
    ]
    assert [array(each).tolist() for each in histories] == [[amax] * 3 + [0] * 13] * 3


@pytest.mark.parametrize("bad, word", [(np.inf, "an infinity"), (np.nan, "a NaN")])
def test_an_amax_that_is_not_finite_is_logged_and_kept(broker, client, bad, word):
    def cast(value, state):
        steps = [{"op": "to_float8_delayed", "args": {"state": state, "history": 3}}]
        run = {"x": tensor(np.float32([value])), "steps": [*steps, {"op": "from_float8"}]}
        return array(client.call("worker.run", run, select="w=1")[0]).item()

    state = f"%s {bad}"
    got = [cast(value, state) for value in (1, -bad, 1, 1, 1, 1)]
    assert np.isnan(got[2:5]).all() and got[0] == got[5] == 1
    one(client, "to_float8_delayed", x=tensor([bad]), state=f"first {bad}")
    broker.await_log(f"16 casts with state 'first {bad}' on rank 0")
    eventually(
        lambda: f"{word}, so the next 3 casts with state '{state}' on rank 1" in broker.log()
    )
    assert broker.log().count(f"state '{state}'") == 1
