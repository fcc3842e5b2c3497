"""NumPy arrays, PyTorch tensors and scaled float8, and views of one as another."""

import importlib
import math
import sys
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Library = Literal["numpy", "torch"]

# NumPy lacks these, so each is a record of one field. Such an array slices and reshapes like any
# other, but NumPy refuses arithmetic on it, where plain integers would give a wrong answer.
bfloat16 = np.dtype([("bfloat16", "<u2")])
float8_e4m3fn = np.dtype([("float8_e4m3fn", "u1")])
float8_e5m2 = np.dtype([("float8_e5m2", "u1")])
float8_e8m0fnu = np.dtype([("float8_e8m0fnu", "u1")])

_NATIVE = "float64 float32 float16 complex64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
DTYPES: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(name).newbyteorder("<") for name in _NATIVE.split()},
    "bfloat16": bfloat16,
    "float8_e4m3fn": float8_e4m3fn,
    "float8_e5m2": float8_e5m2,
    "float8_e8m0fnu": float8_e8m0fnu,
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def check_library(name: Library) -> Library:
    if name not in ("numpy", "torch"):
        raise ValueError(f"tensors must be 'numpy' or 'torch', not {name!r}")
    importlib.import_module(name)
    return name


def is_torch(value: object) -> bool:
    """Nobody holds a tensor without having imported torch, so this need not import it."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _dtype_named(name: str) -> np.dtype[Any]:
    if name not in DTYPES:
        raise TypeError(f"meshcast has no dtype {name} (known: {', '.join(DTYPES)})")
    return DTYPES[name]


def _from_torch(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    dtype = _dtype_named(str(tensor.dtype).removeprefix("torch."))
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise TypeError(
            "only a dense tensor with data can be sent, not a sparse, nested or meta one"
        )
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if dtype.names:
        tensor = tensor.view(torch.uint8 if dtype.itemsize == 1 else torch.int16)
    return tensor.numpy().view(dtype)


def as_numpy(value: Any) -> NDArray[Any]:
    """An array of one of DTYPES, which shares the value's memory if it can."""
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; send its data and mask apart")
    array = np.asarray(_from_torch(value) if is_torch(value) else value)
    if array.dtype in NAMES:
        return array
    dtype = _dtype_named(str(array.dtype) if array.dtype.names else array.dtype.name)
    # What is left is big-endian, or one of the ml_dtypes package's types.
    return array.view(dtype) if dtype.names else array.astype(dtype)


def as_torch(array: NDArray[Any]) -> Any:
    torch = sys.modules["torch"]
    if not array.dtype.names:
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(np.uint8 if array.itemsize == 1 else np.int16))
    return bits.view(getattr(torch, NAMES[array.dtype]))


@cache
def _float8_values(name: str) -> NDArray[np.float32]:
    codes = np.arange(256)
    if name == "float8_e5m2":  # the upper byte of a float16
        values = (codes << 8).astype(np.uint16).view(np.float16)
    elif name == "float8_e8m0fnu":
        values = np.where(codes == 255, np.nan, np.ldexp(1.0, codes - 127))
    else:
        exponent, mantissa = codes >> 3 & 15, codes & 7
        size = np.ldexp(mantissa + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 10)
        values = np.where(codes & 127 == 127, np.nan, np.where(codes > 127, -size, size))
    return np.where(np.isnan(values), np.nan, values).astype(np.float32)


def to_float32(x: Any) -> NDArray[np.float32]:
    """The values of a real array or tensor, bfloat16 and float8 included, in a new array."""
    array = as_numpy(x)
    name = NAMES[array.dtype]
    if name == "bfloat16":
        return np.asarray(array[name].astype(np.uint32) << np.uint32(16)).view(np.float32)
    if name.startswith("float8"):
        return np.asarray(_float8_values(name)[array[name]])
    return array.astype(np.float32, casting="same_kind")


@dataclass(frozen=True, eq=False)
class Scaled:
    """Float8 `data` with one scale per `block` of (rows, columns); 0 is the whole extent.

    It stands for `data / scale`, or for `data * scale_inv`. Each is an array or a tensor.
    """

    data: Any
    block: tuple[int, int]
    _: KW_ONLY
    scale: Any = None
    scale_inv: Any = None

    def __post_init__(self) -> None:
        if (self.scale is None) == (self.scale_inv is None):
            raise ValueError("give exactly one of scale and scale_inv")
        if len(self.block) != 2 or min(self.block) < 0:
            raise ValueError(f"block must be (rows, columns), 0 or more, not {self.block}")

    def dequantize(self) -> Any:
        """The float32 values, as `tensor.from_float8` gives them, in the library of `data`."""
        values = to_float32(self.data)
        if values.size:
            matrix = values.reshape(math.prod(values.shape[:-1]), -1)
            apply = np.multiply if self.scale is None else np.divide
            with np.errstate(all="ignore"):  # a block with Inf or NaN has the scale 0 or NaN
                values = apply(matrix, self._scale_per_element(matrix.shape)).reshape(values.shape)
        return as_torch(values) if is_torch(self.data) else values

    def _scale_per_element(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        scales = to_float32(self.scale_inv if self.scale is None else self.scale)
        rows, columns = (np.arange(n) // (b or n) for n, b in zip(shape, self.block, strict=True))
        grid = (int(rows[-1]) + 1, int(columns[-1]) + 1)
        if scales.size != math.prod(grid) or (min(grid) > 1 and scales.shape[-1] != grid[1]):
            raise ValueError(f"blocks of {self.block} need {grid} scales, not {scales.shape}")
        return scales.reshape(grid).take(rows, 0).take(columns, 1)
