"""Transposed casts, lists of casts, explain and the matmul key, on every back end."""

import itertools

import numpy as np
import pytest
from conftest import SHIM
from harness import Broker, array, eventually, mesh, normal, tensor


@pytest.fixture(scope="module")
def client(backend, tmp_path_factory):
    devices, env = backend
    config = "data_dir: data\n" + mesh("w=2", devices)
    with Broker(tmp_path_factory.mktemp("mesh"), config, env) as broker:
        yield broker.client()


def one(client, op, **args):
    return client.call(f"tensor.{op}", args, mode="first", select="w=0")


def outline(dtype, *shape, **more):
    return {"dtype": dtype, "shape": list(shape), **more}


def explain(client, op, args, sm=90):
    return client.call("tensor.explain", {"op": op, "args": args, "sm": sm}, mode="first")


@pytest.mark.parametrize("shape", [(144, 288), (5, 64)])
@pytest.mark.parametrize(
    "op, args",
    [
        ("to_float8_dynamic", {}),
        ("to_float8_dynamic", {"block": [1, 128], "inverse": True}),
        ("to_float8_dynamic", {"block": [128, 128], "format": "e5m2", "pow2": True}),
        ("to_float8_dynamic", {"block": [0, 1]}),
        ("to_float8_dynamic", {"block": [3, 7]}),
        ("to_float8_with_scale", {"scale": 20.5, "block": [1, 0]}),
        ("to_mxfp8", {"rounding": "rceil"}),
    ],
)
def test_a_transposed_cast_is_the_cast_permuted(client, shape, op, args):
    x = tensor(normal(*shape))
    permuted = one(client, "permute", x=one(client, op, x=x, **args), axes=[1, 0])
    assert one(client, op, x=x, transpose=True, **args) == permuted


def test_given_scales_are_turned_too(client):
    x, scale = tensor(normal(144, 384)), 1 + np.abs(normal(2, 3, seed=1))
    args = {"x": x, "scale": tensor(scale), "block": [128, 128]}
    turned = one(client, "to_float8_with_scale", transpose=True, **args)
    assert np.array_equal(array(turned["scale"]), scale.T)
    assert np.array_equal(array(turned), array(one(client, "to_float8_with_scale", **args)).T)


def test_a_transposed_delayed_cast_keeps_the_same_history(client):
    for step in range(3):
        x = tensor(normal(128, 160, seed=step) * (step + 1))
        plain = one(client, "to_float8_delayed", x=x, state="plain")
        turned = one(client, "to_float8_delayed", x=x, state="turned", transpose=True)
        assert turned == one(client, "permute", x=plain, axes=[1, 0])
    assert one(client, "get", x="plain") == one(client, "get", x="turned")


def test_transposed_pieces_join_into_the_whole(client):
    args = {"x": tensor(normal(256, 144)), "block": [0, 1], "transpose": True}
    whole = one(client, "to_float8_dynamic", **args)
    pieces = {**args, "over": "w"}
    assert client.call("tensor.to_float8_dynamic", pieces, split={"x": 0}, join=1) == whole


def test_only_a_matrix_is_transposed(client):
    args = {"x": tensor(normal(2, 3, 4)), "transpose": True}
    client.fails("bad_argument", "takes a matrix", "tensor.to_float8_dynamic", args)


@pytest.mark.parametrize("block", [[0, 0], [1, 0], [1, 128], [128, 128]])
def test_a_list_is_cast_as_its_tensors_are(client, block):
    one(client, "put", x=tensor(normal(130, 256, seed=2)), out="held")
    shapes = [(200, 144), (3,), (2, 3, 128), ()]
    tensors = [tensor(normal(*shape)) for shape in shapes]
    tensors += ["held", tensor(normal(4, 256).astype("f2")), tensor(np.arange(256))]
    args = {"block": block, "format": "e5m2"}
    each = [one(client, "to_float8_dynamic", x=x, **args) for x in tensors]
    assert one(client, "to_float8_many", tensors=tensors, **args) == each


def test_a_bad_list_names_its_item(client):
    x = tensor(normal(4))
    assert one(client, "to_float8_many", tensors=[]) == []
    client.fails("bad_argument", "tensors[1]", "tensor.to_float8_many", {"tensors": [x, 7]})
    client.fails("not_found", "tensors[1]", "tensor.to_float8_many", {"tensors": [x, "none"]})


HUGE = outline("bfloat16", 1 << 20, 8192)
X8 = outline("float8_e4m3fn", 64, 4096, block=[1, 128])
W8 = outline("float8_e4m3fn", 512, 4096, block=[128, 128], scale_inv=outline("float32", 4, 32))


@pytest.mark.parametrize(
    "op, args, sm, kernel, reason",
    [
        ("to_float8_dynamic", {"x": HUGE, "block": [1, 128]}, 90, "cast_tma", "one pass"),
        ("to_float8_dynamic", {"x": HUGE, "block": [1, 128]}, 89, "cast_warp", "sm_90 only"),
        ("to_float8_dynamic", {"x": HUGE, "over": "w"}, 90, "cast_vector", "one long run"),
        ("to_float8_delayed", {"x": HUGE, "state": "s", "over": "w"}, 90, "cast_vector", "loads"),
        ("slice", {"x": HUGE, "index": "::2,8:72"}, 90, "copy_tma", "TMA"),
        ("slice", {"x": HUGE, "index": ":,1:65"}, 90, "copy_plain", "16-byte boundary"),
        ("slice", {"x": HUGE, "index": ":,::2"}, 90, "copy_plain", "stride 1"),
        ("slice", {"x": HUGE, "split": 0}, 90, "copy_dense", "device-to-device"),
        ("permute", {"x": HUGE, "axes": [1, 0]}, 90, "transpose_tma", "swizzled"),
        ("linear", {"x": X8, "weight": W8}, 90, "lt_blockwise", "matmul: wgmma"),
        ("view", {"x": HUGE, "shape": [-1]}, 90, None, "no kernel"),
        ("all_reduce", {"x": HUGE}, 90, None, "NCCL"),
    ],
)
def test_explain_names_the_kernel_and_the_reason(client, op, args, sm, kernel, reason):
    answer = explain(client, op, args, sm)
    assert answer["kernel"] == kernel and reason in answer["reason"], answer


def operands(rows, cols):
    """Every form that an operand of `linear` can have."""
    yield from (outline(dtype, rows, cols) for dtype in ("float32", "bfloat16", "float16", "int8"))
    for dtype in ("float8_e4m3fn", "float8_e5m2"):
        yield outline(dtype, rows, cols)
        for block in ([0, 0], [1, 0], [0, 1], [1, 128], [128, 128], [3, 7]):
            yield outline(dtype, rows, cols, block=block)
        codes = outline("float8_e8m0fnu", rows, cols // 32)
        yield outline(dtype, rows, cols, block=[1, 32], scale_inv=codes)


def test_every_large_linear_goes_to_cublaslt(up):
    client = up(mesh("w=1", "cpu")).client()
    for sm, x, weight in itertools.product(
        (80, 89, 90, 100, 120), operands(2048, 2048), operands(4096, 2048)
    ):
        answer = explain(client, "linear", {"x": x, "weight": weight}, sm)
        assert answer["kernel"].startswith("lt_"), (sm, x, weight)


@pytest.mark.skipif(not SHIM.exists(), reason="the host shim is not built")
@pytest.mark.parametrize(("counts", "lines"), [([1000], 0), ([1 << 22] * 2, 1)])
def test_a_large_job_on_a_plain_kernel_is_logged_once(tmp_path, counts, lines):
    with Broker(tmp_path, mesh("w=1", "auto"), env={"MESHCAST_CUDA_MODULE": str(SHIM)}) as broker:
        for count in counts:
            x = tensor(np.zeros(count, np.uint16))
            one(broker.client(), "convert", x=x, dtype="uint8", out="y")
    assert broker.log().count("a large copy job takes the slow kernel copy_plain") == lines


def test_explain_lists_every_launch_and_describes_the_result(client):
    tensors = [HUGE, outline("int32", 3, 5)]
    answer = explain(client, "to_float8_many", {"tensors": tensors, "block": [1, 128]})
    kernels = [step["kernel"] for step in answer["kernels"]]
    assert kernels == ["copy_plain", "cast_many_tma", "cast_plain"]
    assert answer["kernels"][2]["item"] == 1 and "16 bytes" in answer["kernels"][2]["alone"]
    assert answer["result"][0] == outline(
        "float8_e4m3fn", 1 << 20, 8192, block=[1, 128], scale=outline("float32", 1 << 20, 64)
    )


def test_explain_changes_nothing(client):
    x = tensor(normal(4, 4))
    one(client, "put", x=x, out="kept")
    before = one(client, "list")
    explain(client, "put", {"x": HUGE, "out": "kept"})
    explain(client, "relu", {"x": x, "out": "new"})
    explain(client, "to_float8_delayed", {"x": x, "state": "history"})
    explain(client, "save", {"x": x, "path": "explained.npy"})
    client.call("tensor.explain", {"op": "free", "args": {"x": "kept"}}, select="w=0")
    assert one(client, "list") == before and one(client, "get", x="kept") == x
    client.fails("not_found", "explained.npy", "tensor.load", {"path": "explained.npy"})


def test_explain_sees_the_names_of_a_run(client):
    steps = [
        {"op": "relu", "args": {"out": "h"}},
        {"op": "explain", "args": {"op": "free", "args": {"x": "h"}}},
        {"op": "explain", "args": {"op": "permute", "args": {"x": "h", "axes": [1, 0]}, "sm": 90}},
    ]
    answer = client.call("worker.run", {"steps": steps, "x": tensor(normal(64, 128))})[0]
    assert answer["kernel"] == "transpose_tma"


def test_explain_refuses_what_the_op_would(client):
    wrong = {"op": "linear", "args": {"x": HUGE, "weight": W8}}
    client.fails("bad_argument", "linear takes", "tensor.explain", wrong)
    client.fails("unknown_op", "known:", "tensor.explain", {"op": "matmul"})
    typo = {"op": "relu", "args": {"x": {**HUGE, "blocks": [1, 1]}}}
    client.fails("bad_argument", "blocks", "tensor.explain", typo)
    not_run = {"op": "all_reduce", "args": {"x": HUGE, "axis": 0}}
    client.fails("bad_argument", "unknown argument 'axis'", "tensor.explain", not_run)


def test_the_config_opts_into_wgmma(up, backend):
    devices, env = backend
    client = up(mesh("w=1", devices, matmul="wgmma"), env=env).client()
    q = {
        name: one(client, "to_float8_dynamic", x=tensor(normal(rows, 384, seed=rows)), block=block)
        for name, rows, block in [("x", 20, [1, 128]), ("weight", 136, [128, 128])]
    }
    answer = client.one("tensor.explain", {"op": "linear", "args": q})
    assert (answer["kernel"] == "linear_wgmma") == (answer["sm"] == 90)
    x, weight = (array(one(client, "from_float8", x=each)) for each in q.values())
    error = np.abs(array(one(client, "linear", **q)) - x @ weight.T)
    assert (error <= 2**-9 * (np.abs(x) @ np.abs(weight).T)).all()


@pytest.mark.skipif(not SHIM.exists(), reason="the host shim is not built")
@pytest.mark.parametrize("launch", ["process", "thread"])
def test_a_gpu_warning_names_its_worker(up, launch):
    env = {"MESHCAST_CUDA_MODULE": str(SHIM), "MESHCAST_SHIM_FAULT": "refuse"}
    broker = up(mesh("w=2", "auto", launch=launch), env=env)
    x = tensor(normal(64, 64))
    broker.client().call("tensor.linear", {"x": x, "weight": x})
    for rank in (0, 1):
        warning = f"worker main/{rank}: cuda:0: warning: cuBLASLt refuses"
        eventually(lambda text=warning: text in broker.log())


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(2, 80, 144), (1, 69, 131)], ids=["whole vectors", "ragged"])
def test_a_transpose_equals_numpys(client, dtype, shape):
    x = np.random.default_rng(0).integers(0, 1 << 15, shape).astype(dtype)
    assert one(client, "permute", x=tensor(x), axes=[0, 2, 1]) == tensor(x.transpose(0, 2, 1))
