"""Compile kernels for an NVIDIA GPU. This needs the CUDA packages, but no GPU or driver.

numba.cuda and NVIDIA's compiler, NVVM, turn a kernel into PTX, a portable assembly language. The
linker, nvJitLink, then assembles the PTX into a *cubin*, the machine code for one kind of GPU.
"""

import contextlib
import functools
import importlib.metadata
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba.core import errors, types

from .. import interrupts
from ..device import DeviceError
from ..inline_ptx import with_arrays_declared_once
from ..kernel import Kernel, device_function
from ..memory import I32, local_array, register_models, view
from .target import Target, compiling

_HARMLESS_SPILL = 64  # bytes that a thread may keep in memory for want of registers


@functools.cache
def _numba_cuda() -> Any:
    """Import numba.cuda. Only compiling needs it, and some systems cannot install it."""
    np.__dict__.setdefault("row_stack", np.vstack)  # numba-cuda uses it, and NumPy 2.5 lacks it.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # from NumPy
        register_models(importlib.import_module("numba.cuda.extending"), I32)
    return importlib.import_module("numba.cuda")


@contextlib.contextmanager
def _numba_cuda_patched(capability: tuple[int, int]) -> Iterator[None]:
    """Work around two faults of numba-cuda during the block.

    It asks the driver for the current GPU whenever one function calls another, so we answer with
    the GPU that we compile for. It also adds the source line only to errors of its own class, so
    we replace that class with Numba's.
    """
    from unittest import mock  # It is slow to import, and only compiling needs it.

    cuda, gpu = _numba_cuda(), SimpleNamespace(compute_capability=capability)
    with (
        mock.patch.object(cuda.dispatcher, "get_current_device", lambda: gpu),
        mock.patch.object(cuda.core.errors, "NumbaError", errors.NumbaError),
    ):
        yield


def _nvjitlink() -> Any:
    return importlib.import_module("cuda.bindings.nvjitlink")


@functools.cache
@interrupts.uninterrupted()
def tool_versions() -> dict[str, str]:
    """Return the version of each tool. Raise ImportError or RuntimeError if one is missing."""
    nvvm = importlib.import_module("cuda.bindings.nvvm")
    return {
        "numba": numba.__version__,
        "numba-cuda": importlib.metadata.version("numba-cuda"),
        "nvvm": ".".join(map(str, (*nvvm.version(), *nvvm.ir_version()))),
        "nvjitlink": ".".join(map(str, _nvjitlink().version())),
    }


def _entry(kernel: Kernel) -> Callable[[int, tuple[Any, ...]], None]:
    cuda, body = _numba_cuda(), kernel.body

    def run(count: int, arguments: tuple[Any, ...]) -> None:
        i = cuda.grid(1)
        if i < count:
            body(i, *arguments)

    return run


def _team_entry(kernel: Kernel) -> Callable[[int, tuple[Any, ...]], None]:
    assert kernel.team
    cuda, team = _numba_cuda(), kernel.team
    own_bytes, (shared_type, own_type) = team.own_bytes, kernel.scratch_types
    every_phase = _phases_up_to(team.phases - 1, kernel.body, team.phases_differ)

    def run(count: int, arguments: tuple[Any, ...]) -> None:
        # With a length of 0, the launch gives the size. Otherwise it could be at most 48 KiB.
        shared = view(shared_type, cuda.shared.array(0, types.uint8, 16), 0)
        every_phase(shared, local_array(own_type, own_bytes), arguments)

    return run


def _phases_up_to(last: int, body: Callable[..., None], unrolled: bool) -> Callable[..., None]:
    """Return a function that runs the phases from 0 to `last`, with a barrier between them.

    If `unrolled`, it has a copy of the body for each phase. NVVM does not unroll the loop itself.
    """
    cuda, first = _numba_cuda(), last if unrolled else 0
    earlier = _phases_up_to(last - 1, body, unrolled) if first else device_function(lambda *_: None)

    @device_function
    def run(shared: Any, own: Any, arguments: tuple[Any, ...]) -> None:
        earlier(shared, own, arguments)
        for phase in range(first, last + 1):
            if phase:
                cuda.syncthreads()
            body(
                np.int64(cuda.blockIdx.x),
                np.int64(cuda.threadIdx.x),
                phase,
                shared,
                own,
                *arguments,
            )

    return run


@dataclass(frozen=True)
class CudaTarget(Target):
    """The GPUs of one compute capability, such as (9, 0) for an H100."""

    capability: tuple[int, int]

    @property
    def identity(self) -> str:
        return f"{self.capability} {tool_versions()}"

    def ptx(self, kernel: Kernel) -> str:
        with compiling, interrupts.uninterrupted(), _numba_cuda_patched(self.capability):
            run = _team_entry(kernel) if kernel.team else _entry(kernel)
            run.__qualname__ = kernel.body.__name__  # Profilers show this name.
            signature = (types.int64, kernel.argument_types)
            ptx, _ = _numba_cuda().compile_ptx(run, signature, cc=self.capability)
        return with_arrays_declared_once(ptx)

    def assemble(self, kernel: Kernel, ptx: str | None = None) -> tuple[bytes, str]:
        """Return the cubin and the assembler's report. Pass the kernel's `ptx` if you have it."""
        ptx = ptx or self.ptx(kernel)
        for cap in () if kernel.max_registers else kernel.preferred_registers:
            cubin, report = self._link(kernel, ptx, cap)
            if sum(map(int, re.findall(r"(\d+) bytes spill stores", report))) <= _HARMLESS_SPILL:
                return cubin, report
        return self._link(kernel, ptx, kernel.max_registers)

    def _link(self, kernel: Kernel, ptx: str, max_registers: int | None) -> tuple[bytes, str]:
        link = _nvjitlink()
        options = ["-arch=sm_{}{}".format(*self.capability), "-Xptxas=-v", "-no-cache"]
        if max_registers:
            options.append(f"-maxrregcount={max_registers}")
        handle = None
        try:
            handle, text = link.create(len(options), options), ptx.encode()
            link.add_data(handle, link.InputType.PTX, text, len(text), kernel.name)
            link.complete(handle)
            return _output(handle, "linked_cubin"), _log(handle, "info_log")
        except link.nvJitLinkError as error:
            log = _log(handle, "error_log") if handle else f"{error}, given {' '.join(options)}"
            raise _link_error(kernel, ptx, " ".join(log.split()) or str(error)) from None
        finally:
            if handle:
                link.destroy(handle)

    def compile(self, kernel: Kernel) -> bytes:
        return self.assemble(kernel)[0]

    def entry_name(self, cubin: bytes) -> bytes:
        """Return the symbol by which the driver finds the kernel in its cubin.

        It ends the name of the section for a launch's parameters, which other functions lack.
        """
        return re.findall(rb"\0\.nv\.constant0\.([^\0]+)", cubin)[0]


def _output(handle: int, name: str) -> bytes:
    output = bytearray(getattr(_nvjitlink(), f"get_{name}_size")(handle))
    if output:
        getattr(_nvjitlink(), f"get_{name}")(handle, output)
    return bytes(output)


def _log(handle: int, name: str) -> str:
    return _output(handle, name).decode(errors="replace").rstrip("\0")


def _link_error(kernel: Kernel, ptx: str, log: str) -> DeviceError:
    linker, nvvm = tool_versions()["nvjitlink"], re.search(r"release ((\d+)\.\d+)", ptx)
    if nvvm and "Unsupported .version" in log:
        package = "nvidia-nvjitlink-cu12" if nvvm[2] == "12" else "nvidia-nvjitlink"
        return DeviceError(
            f"nvJitLink {linker} is older than NVVM {nvvm[1]} and cannot read its output, which "
            f"installing PyTorch can cause: pip install '{package}~={nvvm[1]}' (its log: {log})"
        )
    return DeviceError(f"nvJitLink {linker} cannot assemble {kernel.name}: {log}")
