"""What is installed, which devices work, and what to do about those that do not."""

import importlib.metadata
import os
import platform
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from ..field import Fr, x86
from ..kernels import ntt
from ..runtime import Device, DeviceError, cache, get_device
from ..runtime.discovery import gpu_is_present

_PACKAGES = ("msmlab", "numba", "numba-cuda", "numpy", "py_ecc", "py_arkworks_bls12381")


class Finding(NamedTuple):
    subject: str
    detail: str
    is_fault: bool = False


def examine() -> Iterator[Finding]:
    yield Finding(
        "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    )
    for package in _PACKAGES:
        try:
            yield Finding(package, importlib.metadata.version(package))
        except importlib.metadata.PackageNotFoundError:
            yield Finding(package, "not installed")
    yield _cache()
    yield Finding("cpu multiplier", "mulx/adcx/adox" if x86.is_available() else "portable")
    yield _try_device(get_device("cpu"))
    try:
        yield _try_device(get_device("cuda"))
    except DeviceError as error:
        present = gpu_is_present()
        detail = f"a GPU is present but unusable: {error}" if present else "no NVIDIA GPU"
        yield Finding("cuda", detail, present)
    with warnings.catch_warnings(action="ignore"):
        yield Finding("default device", get_device().name)


def _cache() -> Finding:
    folder = cache.folder()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    usable = nearest.is_dir() and os.access(nearest, os.W_OK)
    advice = "" if usable else " cannot be written, so every run compiles: set MSMLAB_CACHE"
    return Finding("compile cache", f"{folder}{advice}")


def _try_device(device: Device) -> Finding:
    """Compile and run a real kernel: the transform of X is the powers of the root."""
    try:
        _, root, minus_one, _ = map(Fr, ntt([0, 1, 0, 0], device))
        works = root.square() == minus_one == Fr(-1)
        outcome = "a test kernel gave the right answer" if works else "a test kernel went WRONG"
    except Exception as error:
        works, outcome = False, f"a test kernel failed: {error}"
    return Finding(device.name, f"{device.model}; {outcome}", not works)
