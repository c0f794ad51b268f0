"""Compile a kernel for a GPU, and read its resources and instructions. This needs no GPU.

PTX is NVIDIA's portable assembly language. It is assembled and linked into a *cubin*, an ELF file
that holds SASS, the machine code of one kind of GPU.
"""

import functools
import importlib
import re
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from ...runtime import DeviceError
from ...runtime.compiler.cuda_target import CudaTarget, tool_versions
from ...runtime.kernel import Kernel

_INSTALL = "install msmlab's `cuda` extra"
_CUDA_INFO = 0x70000000  # the type of an ELF section of attributes
_REGISTERS, _STACK = 0x2F, 0x12  # nvdisasm calls them EIATTR_REGCOUNT and EIATTR_MIN_STACK_SIZE.


class Code(NamedTuple):
    """A compiled kernel, with the assembler's report and the shared bytes that a launch adds."""

    ptx: str
    cubin: bytes
    report: str
    launch_shared_bytes: int = 0

    def resources(self) -> dict[str, int]:
        """Return the figures of the whole kernel, with the functions that it calls.

        The report comes from before linking. It omits the arrays of `cuda.shared.array`, which the
        linker places, and it does not add a called function's registers and stack to the kernel's.
        """

        def total(words: str) -> int:
            return sum(map(int, re.findall(rf"(\d+) bytes {words}", self.report)))

        declared = r"\.shared\s*(?:\.align\s+\d+\s*)?\.[a-z](\d+)\s+[\w$]+(?:\[(\d+)\])?\s*;"
        sizes = (int(bits) // 8 * int(n or 1) for bits, n in re.findall(declared, self.ptx))
        return {
            "registers": self._greatest(_REGISTERS),
            "spill_store_bytes": total("spill stores"),
            "spill_load_bytes": total("spill loads"),
            "stack_bytes": self._greatest(_STACK),
            "shared_bytes": sum(sizes) + self.launch_shared_bytes,
            "ptx_instructions": count_ptx(self.ptx),
        }

    def sass(self) -> str:
        if not (program := _nvdisasm()):
            raise DeviceError(f"nvdisasm is missing: {_INSTALL}, or nvidia-cuda-nvdisasm")
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "kernel.cubin")).write_bytes(self.cubin)
            done = subprocess.run([program, "--print-code", path], capture_output=True, text=True)
        if done.returncode:
            raise DeviceError(f"nvdisasm failed: {' '.join(done.stderr.split())}")
        return done.stdout

    def _greatest(self, attribute: int) -> int:
        """Return an attribute's greatest value over the cubin's functions."""
        table, entry_size, entries = struct.unpack_from("<Q10xHH", self.cubin, 0x28)
        record, values = re.escape(bytes([4, attribute, 8, 0])) + b"....(....)", []
        for place in range(table, table + entries * entry_size, entry_size):
            kind, start, size = struct.unpack_from("<4xI16xQQ", self.cubin, place)
            if kind == _CUDA_INFO:  # A record is its tag, a function's number and the value.
                values += re.findall(record, self.cubin[start : start + size], re.DOTALL)
        return max(int.from_bytes(value, "little") for value in values)


def compiled(kernel: Kernel, target: CudaTarget) -> Code:
    """Compile the kernel. Raise DeviceError if the CUDA compiler is not installed."""
    try:
        tool_versions()
    except (ImportError, RuntimeError) as error:
        raise DeviceError(f"the CUDA compiler is missing: {_INSTALL}") from error
    return _compiled(kernel, target)


def count_ptx(ptx: str) -> int:
    """Count the statements that begin with an opcode or a predicate. A directive has a dot."""
    statements = re.sub(r"//.*", "", ptx).split(";")
    last_parts = (re.split(r"^\s*(?:[{}]|[$\w]+:)", s, flags=re.MULTILINE)[-1] for s in statements)
    return sum(bool(re.match(r"\s*[@a-z]", part)) for part in last_parts)


def count_sass(listing: str) -> int:
    """Count the instructions, except the NOPs that pad the code."""
    opcodes = re.findall(r"^\s*/\*[0-9a-f]+\*/\s+(?:@\S+\s+)?([A-Z]\w*)", listing, re.MULTILINE)
    return len(opcodes) - opcodes.count("NOP")


@functools.lru_cache(maxsize=32)
def _compiled(kernel: Kernel, target: CudaTarget) -> Code:
    ptx = target.ptx(kernel)
    return Code(ptx, *target.assemble(kernel, ptx), kernel.shared_bytes)


def _nvdisasm() -> str | None:
    return importlib.import_module("cuda.pathfinder").find_nvidia_binary_utility("nvdisasm")
