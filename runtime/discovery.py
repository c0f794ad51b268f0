"""Find a device by its name, and say why a GPU that is present cannot be used."""

import copyreg
import functools
import importlib
import math
import os
import re
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import dlpack, interrupts
from .compiler.cuda_target import tool_versions
from .cpu.device import CpuDevice
from .device import Buffer, Data, Device, DeviceError

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"  # PCI codes
_DRIVER_FILES = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1", "$WINDIR/System32/nvcuda.dll")

_found: dict[str, Device] = {}
_finding = threading.RLock()  # A GPU must have one Device, or it would have two DeviceLocks.


def get_device(device: str | Device = "auto") -> Device:
    """Return the device named "cpu", "cuda", "cuda:N" or "auto".

    "auto" is what MSMLAB_DEVICE names, else the first GPU, else the CPU. It warns with the cause
    when it has to pass over a GPU.
    """
    if isinstance(device, Device):
        return device
    if device == "auto":
        device = os.environ.get("MSMLAB_DEVICE") or "auto"
    if (name := str(device)) not in _found:
        with _finding, interrupts.uninterrupted():
            if name not in _found:
                _found[name] = _find(device)
    return _found[name]


def as_array(value: Any) -> Data | None:
    """Read any library's array without a copy, or return None if the value is not an array."""
    if isinstance(value, Buffer):
        return value
    if hasattr(value, "__cuda_array_interface__"):
        return as_buffer(value)
    has_dlpack = hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__")
    if has_dlpack and value.__dlpack_device__()[0] == dlpack.CUDA:
        return as_buffer(dlpack.imported(value))
    if hasattr(value, "__array__"):
        return np.asarray(value)
    return np.from_dlpack(value) if has_dlpack else None


def as_limbs(array: Data, words: int, what: str, *axes: str) -> Data:
    """View an array as rows of so many 32-bit words. The named axes are flattened into one.

    The array must have one more axis, which holds the limbs. Signed limbs stand for their bits.
    """
    layouts = _layouts(words)
    if len(array.shape) != len(axes) + 1 or (array.dtype, array.shape[-1]) not in layouts:
        shapes = (f"{kind} of shape ({', '.join(axes)}, {n})" for kind, n in layouts[:2])
        raise ValueError(
            f"an array of {what} must be {' or '.join(shapes)}, or their signed forms, "
            f"not {array.dtype} of shape {array.shape}"
        )
    if isinstance(array, Buffer):
        shape = math.prod(array.shape[:-1]), words
        return Buffer(array.device, array.address, shape, layouts[0][0], array.owner)
    return np.ascontiguousarray(array).view(np.uint32).reshape(-1, words)


@functools.cache
def _layouts(words: int) -> list[tuple[np.dtype[Any], int]]:
    """Return each type that limbs may have, with how many of them make up so many words."""
    return [(np.dtype(f"{sign}{size}"), 4 * words // size) for sign in "ui" for size in (4, 8)]


def as_buffer(array: Any) -> Buffer:
    """Wrap another library's GPU array (Numba, CuPy, PyTorch) in a buffer, without a copy."""
    get_device("cuda")
    cuda = importlib.import_module(".cuda.device", __package__)
    address, shape, dtype, index = cuda.borrow(array)
    device: Any = get_device(f"cuda:{index}")
    device.synchronize()  # The library may still be writing it, on a stream that it does not name.
    return Buffer(device, address, shape, dtype, array)


def host_buffer(array: NDArray[Any]) -> Buffer:
    """Wrap a NumPy array in a buffer of the CPU. It is copied only if it is not contiguous."""
    with get_device("cpu").stream() as stream:
        return stream.fetch(array)


def _copy_to_cpu(array: NDArray[Any]) -> Buffer:
    return get_device("cpu").upload(array)


# An address means nothing in another process, so a buffer is pickled or copied by its contents.
copyreg.pickle(Buffer, lambda buffer: (_copy_to_cpu, (buffer.numpy(),)))


def gpus_are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def gpu_is_present() -> bool:
    """Return whether there is an NVIDIA GPU that the user has not hidden, usable or not."""
    if gpus_are_hidden():
        return False
    return any(Path(os.path.expandvars(file)).exists() for file in _DRIVER_FILES) or any(
        (card / "vendor").read_text().startswith(_NVIDIA)
        and (card / "class").read_text().startswith(_DISPLAY_CLASS)
        for card in Path("/sys/bus/pci/devices").glob("*")
    )


def cuda_obstacle() -> str | None:
    """Return why the `cuda` extras install nothing here, or None if they do install CUDA."""
    if sys.platform == "darwin":
        return "CUDA does not run on macOS"
    if sys.version_info >= (3, 15):
        return "a GPU needs Python 3.14 or older, as numba-cuda has no build for a newer one"
    return None


def _find(name: str) -> Device:
    if name == "cpu":
        return CpuDevice()
    if name == "auto":
        try:
            return get_device("cuda")
        except DeviceError as error:
            if gpu_is_present():
                message = f"using the CPU although this machine has a GPU: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            return get_device("cpu")
    if match := re.fullmatch(r"cuda(?::([0-9]+))?", str(name)):
        index = int(match[1] or 0)
        return _open_gpu(index) if name == f"cuda:{index}" else get_device(f"cuda:{index}")
    raise ValueError(f"unknown device {name!r}: use auto, cpu, cuda or cuda:N")


def _open_gpu(index: int) -> Device:
    fix = cuda_obstacle() or "install msmlab's `cuda` extra, or `cuda12` for a driver before 580"
    try:
        cuda = importlib.import_module(".cuda.device", __package__)
    except ImportError as error:
        raise DeviceError(f"the CUDA packages are missing ({error}): {fix}") from error
    try:
        count = cuda.device_count()
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0]
        message = f"the NVIDIA driver is missing, predates CUDA 12 or found no GPU ({cause})"
        raise DeviceError(message) from error
    if index >= count:
        raise DeviceError(f"there is no cuda:{index}: the driver sees {count} GPU(s)")
    try:
        toolkit = int(tool_versions()["nvjitlink"].split(".")[0])
    except (ImportError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[0]
        raise DeviceError(f"the CUDA compiler is missing ({cause}): {fix}") from error
    if (supported := cuda.newest_cuda()) < toolkit:
        raise DeviceError(f"the driver runs CUDA {supported}, not {toolkit}: {fix}")
    return cuda.CudaDevice(index)
