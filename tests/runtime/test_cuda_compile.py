"""Every kernel compiles for an H100 and for sm_75, on a machine with or without one.

BN254's kernels have the same bodies, so only its hot ones are compiled, for the H100.
"""

import importlib
import importlib.metadata
import re
import struct
from dataclasses import replace

import pytest

from msmlab.curves import BLS12_381, BN254
from msmlab.field import Fp2, Fr
from msmlab.runtime import DeviceError
from msmlab.runtime.compiler.cuda_target import CudaTarget, tool_versions
from msmlab.runtime.kernel import catalogue
from msmlab.workbench.bench.probes import chain_products, chain_squares

for package in ("msmlab.kernels", "msmlab.prover"):
    importlib.import_module(package)

pytestmark = pytest.mark.skipif(
    not any(importlib.metadata.distributions(name="numba-cuda")),
    reason="numba-cuda is not installed: it comes with msmlab's `cuda` extra",
)

SM_90 = CudaTarget((9, 0))
FIELDS = [*BLS12_381.fields, *BN254.fields]
KERNELS = list(filter(SM_90.can_run, catalogue(BLS12_381.fields)))
CUDA_MACHINE = 190  # in an ELF header
IS_ENTRY = 0x10  # in a symbol
HAS_DATA, REGISTERS, FRAME_BYTES = 4, 0x2F, 0x11  # in the section .nv.info

BUDGETS = {
    "add_pairs[Fp]": (168, 0),  # 150, 0
    "add_pairs[Fp2]": (255, 120),  # 255, 8
    "accumulate_shares[Fp]": (208, 0),  # 184, 0
    "accumulate_shares[Fp2]": (255, 368),  # 255, 224
    "fold_buckets[Fp]": (208, 0),  # 182, 0
    "fold_buckets[Fp2]": (255, 400),  # 255, 256
    "add_in_teams[Fp]": (96, 0),  # 72, 0
    "add_in_teams[Fp2]": (168, 0),  # 132, 0
    "transform_tiles[Fr]": (80, 48),  # 80, 24
    "add_pairs[BN254.Fp]": (128, 0),  # 108, 0
    "add_pairs[BN254.Fp2]": (255, 0),  # 184, 0
    "accumulate_shares[BN254.Fp]": (128, 48),  # 128, 24
    "accumulate_shares[BN254.Fp2]": (255, 64),  # 255, 16
    "fold_buckets[BN254.Fp]": (168, 0),  # 130, 0
    "fold_buckets[BN254.Fp2]": (255, 64),  # 254, 8
    "add_in_teams[BN254.Fp]": (80, 0),  # 64, 0
    "add_in_teams[BN254.Fp2]": (128, 0),  # 86, 0
    "transform_tiles[BN254.Fr]": (80, 48),  # 80, 16
    "cut_digits[BN254.Fr]": (128, 48),  # 80, 48, which are its own array
    "rank_digits": (32, 0),  # 13, 0
    "place_digits": (40, 0),  # 34, 0
    "count_coarse": (32, 0),  # 32, 0
    "place_coarse": (64, 0),  # 60, 0
    "count_fine": (32, 0),  # 32, 0
    "place_fine": (64, 0),  # 62, 0
}
"""The most registers and stack bytes for a thread of each hot kernel. CUDA 13.5's use is beside it.

Registers that do not fit are spilled to the stack. A multiprocessor has 65,536 registers, and runs
fewer threads at once when each takes more than 32, 40, 64, 128 or 168.
"""


def sections(cubin):
    """The contents of an ELF file's sections, by name."""
    (table,), (size, count, names) = unpack("Q", cubin, 0x28), unpack("3H", cubin, 0x3A)
    headers = [unpack("I20xQQ", cubin, table + k * size) for k in range(count)]
    return {text_at(cubin, headers[names][1] + name): cubin[at : at + n] for name, at, n in headers}


def unpack(layout, data, offset):
    return struct.unpack_from(f"<{layout}", data, offset)


def text_at(data, offset):
    return data[offset : data.index(0, offset)]


def entry_symbols(cubin):
    """The functions that the symbol table marks as kernels."""
    found = sections(cubin)
    symbols = struct.iter_unpack("<IxB18x", found[b".symtab"])
    return [text_at(found[b".strtab"], name) for name, flags in symbols if flags & IS_ENTRY]


def usage(cubin):
    """The most registers and stack bytes that a function takes, from the cubin's attributes."""
    attributes, offset, most = sections(cubin)[b".nv.info"], 0, {REGISTERS: 0, FRAME_BYTES: 0}
    while offset < len(attributes):
        form, name, size = unpack("BBH", attributes, offset)
        if name in most:
            most[name] = max(most[name], *unpack("I", attributes, offset + 8))
        offset += 4 + size * (form == HAS_DATA)
    return most[REGISTERS], most[FRAME_BYTES]


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_compiles_for_sm_90(kernel):
    cubin = SM_90.machine_code(kernel)
    assert cubin.startswith(b"\x7fELF")
    assert int.from_bytes(cubin[18:20], "little") == CUDA_MACHINE
    assert entry_symbols(cubin) == [SM_90.entry_name(cubin)]
    assert kernel.body.__name__.encode() in SM_90.entry_name(cubin)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kernel", [k for k in KERNELS if k.binding is not Fp2], ids=lambda kernel: kernel.name
)
def test_compiles_for_the_oldest_gpu(kernel):
    """G2's kernels are these bodies again, over a field that is made of Fp's instructions."""
    cubin = (target := CudaTarget((7, 5))).machine_code(kernel)
    assert entry_symbols(cubin) == [target.entry_name(cubin)]


@pytest.mark.slow
@pytest.mark.parametrize("capability", [(7, 5), (8, 6), (8, 9), (9, 0), (12, 0)], ids=str)
@pytest.mark.parametrize(
    "kernel",
    [k for k in KERNELS if k.preferred_registers and k.binding is not Fp2],
    ids=lambda kernel: kernel.name,
)
def test_each_gpu_gets_a_register_cap_that_spills_little(kernel, capability):
    cubin = (target := CudaTarget(capability)).machine_code(kernel)
    assert entry_symbols(cubin) == [target.entry_name(cubin)]
    own_arrays = 48 if kernel.name == "cut_digits[Fr]" else 0
    assert usage(cubin)[1] <= 64 + own_arrays


@pytest.mark.parametrize("name", BUDGETS)
def test_a_hot_kernel_keeps_within_its_registers_and_spills(name):
    [kernel] = (kernel for kernel in catalogue(FIELDS) if kernel.name == name)
    registers, stack = usage(SM_90.machine_code(kernel))
    most_registers, most_stack = BUDGETS[name]
    assert 0 < registers <= most_registers and stack <= most_stack, (
        f"{name} takes {registers} registers and {stack} bytes of stack for sm_90, and its budget "
        f"is {most_registers} and {most_stack}. If the kernel is unchanged, the cause is the "
        f"compiler, {tool_versions()}. Time it on a GPU before you raise the budget."
    )


@pytest.mark.slow
def test_a_register_cap_reaches_the_assembler_and_the_cubin_agrees_with_its_report():
    ptx, used = SM_90.ptx(chain_products[Fp2]), {}
    for cap in (64, None):
        cubin, report = SM_90.assemble(replace(chain_products[Fp2], max_registers=cap), ptx)
        reported = (re.findall(rf"(\d+) {what}", report) for what in ("registers", "bytes stack"))
        used[cap] = usage(cubin)
        assert used[cap] == tuple(max(map(int, figures)) for figures in reported)
    assert used[64][0] <= 64 < used[None][0] and used[64][1] > used[None][1]


@pytest.fixture(scope="module")
def ptx():
    return SM_90.ptx(chain_squares[Fr])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (r"\bret;", "rot;", r"cannot assemble chain_squares\[Fr\]: .*instruction: 'rot'"),
        (
            r"(?s)release \S+,(.*)\.version \S+",
            r"release 13.9,\1.version 99.9",
            r"older than NVVM 13.9 .*'nvidia-nvjitlink~=13.9'.*Unsupported .version 99.9",
        ),
        (
            r"(?s)release \S+,(.*)\.version \S+",
            r"release 12.9,\1.version 99.9",
            "pip install 'nvidia-nvjitlink-cu12~=12.9'",
        ),
    ],
    ids=["bad instruction", "newer NVVM", "newer NVVM of CUDA 12"],
)
def test_a_failed_link_shows_the_log_and_names_the_cause(ptx, old, new, cause):
    with pytest.raises(DeviceError, match=cause) as caught:
        SM_90.assemble(chain_squares[Fr], re.sub(old, new, ptx))
    assert "\n" not in str(caught.value)


@pytest.mark.slow
def test_a_gpu_that_the_linker_does_not_know_is_named(ptx):
    with pytest.raises(DeviceError, match=r"nvJitLink \d+\.\d+ cannot assemble .*sm_990"):
        CudaTarget((99, 0)).assemble(chain_squares[Fr], ptx)
