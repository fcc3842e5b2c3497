"""How a worker's values look to its handlers, in NumPy, PyTorch or CuPy.

The extension converts msgpack's own types, and calls these methods for the rest. `simplify` gives
one of the forms that ../runtime/from_python.c lists.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgpack
import numpy as np

from ._tensors import DTYPES, NAMES, Scaled, as_numpy, is_torch

if TYPE_CHECKING:
    from ._runtime import Tensor

Form = tuple[Any, ...]
DLPACK_CPU, DLPACK_CUDA = 1, 2
TIMESTAMP = -1  # msgpack's own extension type
# These pass between libraries as integers of their width.
AS_BITS = {name for name, dtype in DTYPES.items() if dtype.names}


class DLPackTensor:
    """A tensor of the worker's, for any `from_dlpack`. `ctx.run` takes one too."""

    def __init__(self, tensor: "Tensor", stream: int) -> None:
        self.tensor, self.stream = tensor, stream

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DLPACK_CPU, 0) if self.tensor.device < 0 else (DLPACK_CUDA, self.tensor.device)

    def __dlpack__(self, *, stream: int | None = None, **_: Any) -> Any:
        """Its memory is written and freed in the order of the worker's stream, and of no other."""
        if self.tensor.device >= 0 and stream != self.stream:
            raise BufferError("the worker's stream must be the current one when ctx.run is called")
        return self.tensor.capsule()


class NumPy:
    takes_device = needs_device = False

    def __init__(self, device: str, stream: int) -> None:
        """`stream` is the worker's, or 0 if its built-in ops run on the CPU."""
        self.stream = stream

    def array(self, tensor: "Tensor") -> Any:
        array = np.asarray(tensor)
        return array.view(DTYPES[tensor.dtype]) if tensor.dtype in AS_BITS else array

    def scaled(self, data: Any, block: tuple[int, int], key: str, scales: Any) -> Scaled:
        return Scaled(data, block, **{key: scales})

    def extension(self, code: int, data: bytes) -> Any:
        if code == TIMESTAMP:
            return msgpack.Timestamp.from_bytes(data)
        return msgpack.ExtType(code, data)

    def dense(self, item: Any) -> Form:
        if isinstance(item, DLPackTensor):
            return "capsule", item.tensor.dtype, item.tensor.capsule()
        array = as_numpy(item.get() if is_cupy(item) else item)
        name = NAMES[array.dtype]
        bits = array.view(array.dtype[0]) if name in AS_BITS else array
        return "array", name, np.asarray(bits, order="C")

    def simplify(self, item: Any) -> Form:
        if type(item) is np.ndarray:
            return self.dense(item)
        if isinstance(item, np.integer | np.bool_ | np.float16 | np.float32):
            return "plain", item.item()
        is_tensor = isinstance(item, np.ndarray | np.generic | DLPackTensor)
        if is_tensor or is_torch(item) or is_cupy(item):
            return self.dense(item)
        if isinstance(item, Scaled):
            is_inverse = item.scale is None
            scales = item.scale_inv if is_inverse else item.scale
            scales = np.array(scales, np.float32) if np.isscalar(scales) else scales
            return "scaled", self.dense(item.data), (*item.block,), is_inverse, self.dense(scales)
        return simplify_plain(item)


class Torch(NumPy):
    def __init__(self, device: str, stream: int) -> None:
        super().__init__(device, stream)
        self.torch = sys.modules["torch"]
        self.device = device
        self.takes_device = bool(stream) and self.torch.cuda.is_available()
        if self.takes_device:
            self.torch.cuda.synchronize(device)  # what the program queued before `serve`
            self.torch.cuda.set_stream(self.torch.cuda.ExternalStream(stream, device))

    def array(self, tensor: "Tensor") -> Any:
        made = self.torch.from_dlpack(DLPackTensor(tensor, self.stream))
        return made.view(getattr(self.torch, tensor.dtype)) if tensor.dtype in AS_BITS else made

    def dense(self, item: Any) -> Form:
        if not (self.takes_device and is_torch(item) and str(item.device) == self.device):
            return super().dense(item)
        name = str(item.dtype).removeprefix("torch.")
        if name not in DTYPES or item.layout != self.torch.strided or item.is_nested:
            return super().dense(item)  # which says why it cannot be sent
        item = item.detach().resolve_conj().resolve_neg().contiguous()
        if name in AS_BITS:
            item = item.view(self.torch.uint8 if item.element_size() == 1 else self.torch.int16)
        return "capsule", name, item.__dlpack__(stream=self.stream)


class CuPy(NumPy):
    takes_device = needs_device = True

    def __init__(self, device: str, stream: int) -> None:
        if not stream:
            raise ValueError(
                f"tensors='cupy' needs a GPU and meshcast's CUDA module, and this worker's "
                f"built-in ops run on the CPU (its device is {device})"
            )
        super().__init__(device, stream)
        self.cupy = sys.modules["cupy"]
        self.index = int(device.removeprefix("cuda:"))
        self.cupy.cuda.Device(self.index).use()
        self.cupy.cuda.Device(self.index).synchronize()  # what the program queued before `serve`
        self.current = self.cupy.cuda.ExternalStream(stream, self.index)
        self.current.use()

    def array(self, tensor: "Tensor") -> Any:
        """CuPy has no bfloat16 or float8, and as integers they would give wrong answers."""
        offered = DLPackTensor(tensor, self.stream)
        return offered if tensor.dtype in AS_BITS else self.cupy.from_dlpack(offered)

    def dense(self, item: Any) -> Form:
        if not (is_cupy(item) and item.device.id == self.index and item.dtype in NAMES):
            return super().dense(item)
        item = item if item.flags.c_contiguous else item.copy()
        return "capsule", NAMES[item.dtype], item.__dlpack__(stream=self.stream)


LIBRARIES = {"numpy": NumPy, "torch": Torch, "cupy": CuPy}


def is_cupy(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def simplify_plain(item: Any) -> Form:
    if isinstance(item, msgpack.Timestamp):
        return "extension", TIMESTAMP.to_bytes(1, "big", signed=True) + item.to_bytes()
    if isinstance(item, msgpack.ExtType):
        return "extension", bytes([item.code]) + item.data
    if isinstance(item, bytearray | memoryview):
        return "plain", bytes(item)
    if isinstance(item, Mapping):
        return "plain", dict(item.items())
    if isinstance(item, Sequence):
        return "plain", list(item)
    raise TypeError(f"cannot send a value of type {type(item).__name__}")
