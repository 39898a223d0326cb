"""Any library's array as a range of bytes."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy

from gdrdemo.api import dlpack
from gdrdemo.base.errors import UsageError

UNORDERED = -1  # DLPack's stream for a consumer that will not touch the data.
_CU_STREAM_LEGACY = 1


class View(NamedTuple):
    """native/datapath/channel/python_engine.h reads the fields by position."""

    address: int
    size: int
    in_cuda: bool  # Only the driver knows whether that means a GPU's memory.
    writable: bool
    keeper: object  # Holds the memory.
    stream: int | None = None  # Its work comes before any access.


ViewFields = tuple[int, int, bool, bool, object, int | None]  # Quicker to make than a View.
Shortcut = Callable[[Any], ViewFields | None]
# By the array's type. The engine calls these itself, and `view_of` for what they do not answer.
shortcuts: dict[type, Shortcut] = {}


def view_of(array: Any, stream: int = UNORDERED) -> View:
    """With DLPack, the array's library orders `stream` after its own current one."""
    kind: type = type(array)
    try:
        shortcut = shortcuts.get(kind) or _learn_shortcut(kind)
        fields = shortcut(array) if shortcut else None
        return View(*fields) if fields else _by_protocol(array, stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"this {kind.__name__} cannot be shared: {error}") from error


def _learn_shortcut(kind: type) -> Shortcut | None:
    """Either protocol costs about as much as a small message, so these two libraries are read directly."""
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    if cupy and kind is getattr(cupy, "ndarray", None):
        shortcuts[kind] = partial(_from_cupy, cupy.cuda.get_current_stream)
    elif torch and kind is torch.Tensor and hasattr(torch._C, "_cuda_getCurrentRawStream"):
        shortcuts[kind] = partial(_from_torch, torch._C._cuda_getCurrentRawStream)
    return shortcuts.get(kind)


def _from_cupy(current_stream: Callable[[], Any], array: Any) -> ViewFields | None:
    if not array.flags.c_contiguous:
        return None
    return array.data.ptr, array.nbytes, True, True, array, current_stream().ptr


def _from_torch(current_stream: Callable[[int], int], tensor: Any) -> ViewFields | None:
    """Where the bytes are not the values, DLPack has the say."""
    if not tensor.is_cuda or tensor.requires_grad or tensor.is_sparse or tensor.is_quantized:
        return None
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        return None
    return tensor.data_ptr(), tensor.nbytes, True, True, tensor, current_stream(tensor.get_device())


def _by_protocol(array: Any, stream: int) -> View:
    if hasattr(array, "__array_interface__"):
        return _from_interface(array, array.__array_interface__, in_cuda=False)
    if hasattr(array, "__dlpack__"):
        return _from_dlpack(array, stream)
    if hasattr(array, "__cuda_array_interface__"):
        return _from_interface(array, array.__cuda_array_interface__, in_cuda=True)
    raise UsageError(
        f"a {type(array).__name__} is no array: give a CuPy, PyTorch or NumPy array, or another with "
        "DLPack or __cuda_array_interface__"
    )


def _from_dlpack(array: Any, stream: int) -> View:
    device_type, device_index = map(int, array.__dlpack_device__())
    in_cuda = device_type in dlpack.CUDA_DEVICES
    if not in_cuda and device_type not in dlpack.HOST_DEVICES:
        raise UsageError(f"the array is in neither CUDA nor host memory (DLPack device type {device_type})")
    capsule = dlpack.export_from_gpu(array, device_index, stream) if in_cuda else dlpack.export(array, None)
    tensor, writable = dlpack.tensor_in(capsule)
    item_bytes, odd_bits = divmod(tensor.bits * tensor.lanes, 8)
    if odd_bits:
        raise UsageError("the array's elements are no whole bytes: view it as uint8")
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    count = _contiguous_count(tensor.shape[: tensor.ndim], strides, 1)
    address = (tensor.data or 0) + tensor.byte_offset
    ordered = stream if in_cuda and stream != UNORDERED else None
    return View(address, count * item_bytes, in_cuda, writable, (array, capsule), ordered)


def _from_interface(array: object, interface: Mapping[str, Any], *, in_cuda: bool) -> View:
    element = numpy.dtype(interface["typestr"])
    if element.hasobject or getattr(getattr(array, "dtype", None), "hasobject", False):
        raise UsageError("the array holds Python objects, which mean nothing to another process")
    if interface.get("mask") is not None or isinstance(array, numpy.ma.MaskedArray):
        raise UsageError("the array has a mask: send its data and its mask as two arrays")
    if isinstance(array, numpy.generic) or not isinstance(interface.get("data"), tuple):
        raise UsageError(f"a {type(array).__name__} has no memory to share: use numpy.array() of it")
    address, read_only = interface["data"]
    count = _contiguous_count(interface["shape"], interface.get("strides"), element.itemsize)
    # Before version 3 the interface named no stream.
    stream = interface.get("stream", _CU_STREAM_LEGACY) if in_cuda else None
    return View(address or 0, count * element.itemsize, in_cuda, not read_only, array, stream)


def _contiguous_count(shape: Sequence[int], strides: Sequence[int] | None, step: int) -> int:
    """Fortran order is refused too: it would arrive transposed in the usual kind of array."""
    count = math.prod(shape)
    if strides is None or not count:
        return count
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and stride != step:
            raise UsageError(
                f"the array of shape {tuple(shape)} is not contiguous in C order: use a copy from "
                "ascontiguousarray() or .contiguous(), or the .T of an array in Fortran order"
            )
        step *= length
    return count


def stream_handle(stream: Any) -> int:
    """The CUstream of a CuPy, PyTorch or cuda.core stream, or of a plain handle."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "ptr", getattr(stream, "cuda_stream", stream))
    if type(handle) is not int or not 0 <= handle < 2**64:
        raise UsageError(f"stream must be a CuPy or PyTorch stream, or a CUDA handle, not {stream!r:.60}")
    return handle
