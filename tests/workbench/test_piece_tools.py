"""Inspecting and timing a piece, and predicting what it does to a prover."""

import importlib.metadata

import numba
import own_pieces as own
import pytest
from fake_driver import make_gpu

from msmlab.curves import BLS12_381, G1, G2
from msmlab.field import Fr
from msmlab.kernels import MsmConfig, kit, msm
from msmlab.kernels.polynomial.butterflies import transform_tiles
from msmlab.kernels.replaceable import REPLACEABLE
from msmlab.prover import setup
from msmlab.prover import stages as prover_stages
from msmlab.runtime import DeviceError
from msmlab.runtime.compiler.cuda_target import CudaTarget
from msmlab.runtime.kernel import catalogue
from msmlab.timeline.analysis.ratios import Interval
from msmlab.workbench import (
    WrongPieceError,
    check_piece,
    disassemble_piece,
    generate_circuit,
    inspect_piece,
    piece_share,
    predict_proofs,
    random_scalars,
    time_piece,
)
from msmlab.workbench.pieces import assembly, prediction
from msmlab.workbench.pieces.interpreter import Interpreter
from msmlab.workbench.pieces.profiles import PROFILES
from msmlab.workbench.workloads.problems import NttProblem

needs_compiler = pytest.mark.skipif(
    not any(importlib.metadata.distributions(name="numba-cuda")),
    reason="numba-cuda is not installed: it comes with msmlab's `cuda` extra",
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*counted in Python")
def test_the_cuda_compiler_names_the_place_too(cuda):
    for piece, source in [(own.with_a_power, r"a\.x\*\*2.*pow\(Fp"), *own.POINTER_SLIPS]:
        with pytest.raises(TypeError, match=f"^{piece.name} does not compile, at .*{source}.*$"):
            inspect_piece(piece)


def test_everything_replaceable_has_a_profile():
    assert PROFILES.keys() == REPLACEABLE.keys() >= set(own.STAGES)
    assert {name for name, record in REPLACEABLE.items() if record.queue} == {
        *own.STAGES,
        "halve",
        "ntt",
    }
    assert all(profile.chain or profile.spans for profile in PROFILES.values())


def test_the_cpu_does_not_time_its_imitation_of_a_block(stages):
    with pytest.raises(DeviceError, match="timed only on a GPU"):
        time_piece(stages["batch_add"], 8, G1, "cpu")


@pytest.mark.slow
@needs_compiler
def test_inspection_sets_the_piece_beside_the_built_in():
    table = inspect_piece(own.textbook, capability=(9, 0))["accumulate_shares"]
    ours, theirs = table["built-in"], table["textbook"]
    assert (ours.multiplications, ours.squarings, ours.additions) == (8, 2, 7)
    assert theirs.word_products - ours.word_products == 144  # the reduction that `dot` saves
    assert 64 < theirs.registers <= 255
    assert ours.sass_instructions < theirs.sass_instructions < theirs.ptx_instructions
    listing = disassemble_piece(own.textbook, capability=(9, 0))
    assert listing.count(";\n") - listing.count(" NOP") == theirs.sass_instructions


@pytest.mark.slow
@needs_compiler
def test_a_gpu_only_kernel_is_inspected_and_its_spills_are_seen(cuda):
    @kit.stage("digits", max_registers=32)
    @cuda.jit
    def cramped(scalars, digits):
        i = cuda.grid(1)
        x, y, z = scalars[i], scalars[i + 1], scalars[i + 2]
        digits[0] = cuda.shfl_down_sync(-1, kit.stored_bits(x * y * z + x * z + y, 0, 32), 1)

    with pytest.warns(RuntimeWarning, match="counted in Python.*only on a GPU"):
        column = inspect_piece(cramped, capability=(9, 0))["cramped", "cramped"]
    assert column.registers <= 32 and column.spill_store_bytes > 0
    assert "SHFL" in disassemble_piece(cramped, capability=(9, 0))


@pytest.mark.slow
@needs_compiler
def test_shared_memory_and_barriers_compile_for_a_gpu(cuda):
    @kit.stage("digits")
    @cuda.jit
    def rotating(digits):
        shared = kit.shared_like(digits, 128)
        shared[cuda.threadIdx.x] = digits[cuda.grid(1) & 31]
        cuda.syncthreads()
        digits[0] = shared[127 - cuda.threadIdx.x]

    ptx = disassemble_piece(rotating, capability=(7, 5), language="ptx")
    assert all(word in ptx for word in ("st.shared", "ld.shared", "bar.sync", "sm_75"))


@pytest.mark.slow
@needs_compiler
@pytest.mark.filterwarnings("ignore:.*counted in Python")
def test_shared_bytes_are_those_of_both_kinds_of_shared_array(cuda):
    @kit.stage("digits")
    def staging(digits):
        ours, cudas = kit.shared_like(digits, 128), cuda.shared.array(300, numba.uint64)
        ours[cuda.threadIdx.x] = cudas[cuda.threadIdx.x] = digits[cuda.grid(1)]
        cuda.syncthreads()
        digits[0] = ours[digits[1]] + cudas[digits[2]]

    row = inspect_piece(staging, capability=(9, 0)).loc["shared_bytes"]
    assert row.tolist() == [0, 128 * 4 + 300 * 8]


@needs_compiler
def test_shared_bytes_include_those_that_a_launch_asks_for():
    code = assembly._compiled(transform_tiles[Fr], CudaTarget((9, 0)))
    assert code.resources()["shared_bytes"] == 1024 * 32


@needs_compiler
def test_the_stack_and_registers_include_a_called_functions():
    def frame(size):
        return f""".local .align 4 .b8 frame[{size}]; .reg .b32 r<64>; .reg .b64 p, q;
            ld.param.b64 p, [in]; ld.global.u32 r0, [p]; cvt.u64.u32 q, r0;
            st.local.u32 [q], r0; mov.u64 q, frame; st.local.u32 [q], r0;"""

    loads = "".join(f"ld.volatile.global.u32 r{k}, [p + {4 * k}];" for k in range(60))
    stores = "".join(f"st.volatile.global.u32 [p + {4 * k}], r{59 - k};" for k in range(60))
    ptx = f""".version 8.0\n.target sm_75\n.address_size 64
        .func helper(.param .b64 in) {{ {frame(200)} {loads} {stores} ret; }}
        .visible .entry f(.param .b64 in) {{ {frame(400)}
            {{ .param .b64 out; st.param.b64 [out], p; call helper, (out); }} ret; }}"""
    figures = assembly.Code(
        ptx, *CudaTarget((9, 0)).assemble(next(catalogue(BLS12_381.fields)), ptx)
    ).resources()
    assert figures["stack_bytes"] >= 600 and figures["registers"] >= 60


def test_ptx_statements_are_counted_and_directives_are_not():
    ptx = """.version 9.0\n.visible .entry f(\n.param .u64 a\n)\n{\n.reg .b32 r<2>;
        ld.param.v2.u32 {r0, r1},\n [a]; // add.u32 r0, r0, 1;
        $L__BB0_1:\n{\n.reg .pred set;\nsetp.ne.u32 set, r0, 0; selp.b32 r0, 1, 2, set;\n}
        @set bra $L__BB0_1;\n$L__BB0_2:\nret;\n}"""
    assert assembly.count_ptx(ptx) == 5


def test_without_the_cuda_packages_operations_are_still_counted(monkeypatch):
    def absent():
        raise ImportError

    monkeypatch.setattr(assembly, "tool_versions", absent)
    with pytest.warns(RuntimeWarning, match="CUDA compiler is missing"):
        table = inspect_piece(own.schoolbook, G2)
    assert "registers" not in table.index
    assert table.loc["word_products", "chain_products"].tolist() == [3 * 288, 4 * 300]
    with pytest.raises(DeviceError, match="`cuda` extra"):
        disassemble_piece(own.schoolbook)


@pytest.mark.slow
@needs_compiler
def test_without_nvdisasm_only_the_sass_is_missing(monkeypatch, stages):
    monkeypatch.setattr(assembly, "_nvdisasm", lambda: None)
    with pytest.warns(RuntimeWarning, match="nvdisasm is missing"):
        rows = inspect_piece(stages["digits"]).index
    assert "ptx_instructions" in rows and "sass_instructions" not in rows


@pytest.mark.slow
def test_the_share_agrees_with_a_run_in_which_every_product_is_counted():
    config, counter = (
        MsmConfig(accumulation="xyzz", window=6),
        Interpreter(G1.curve, {kernel.body.__name__ for kernel in catalogue(BLS12_381.fields)}),
    )
    msm(G1.random_bases(256)[0], random_scalars(256), counter, config=config)
    words = {name: tally.words()[0] for name, tally in counter.tallies.items()}
    counted = 100 * words["accumulate_shares"] / sum(words.values())
    table = piece_share(own.textbook, 8, G1, "cpu", config=config)
    assert table.percent_in_piece["all"] == pytest.approx(counted, abs=5)


def test_affine_rounds_take_the_work_away_unless_the_config_is_left_to_the_tool():
    def share(piece, config=None):
        return piece_share(piece, 20, G1, "cpu", config=config).percent_in_piece["all"]

    assert share(own.textbook, MsmConfig(rounds=4)) < 20 < 80 < share(own.textbook)
    assert share(own.from_the_other_end, MsmConfig(accumulation="xyzz")) == 0
    assert 10 < share(kit.limb_product(everywhere=False)(kit.built_in_product)) < 90
    assert share(own.two_chains) > 99


@pytest.mark.slow
def test_a_formula_is_timed_alone_and_in_a_sum(device):
    table = time_piece(own.laborious, 18 if device.is_cuda else 9, G1, device, seconds=0)
    assert len(table) == 2
    work = table.built_in_per_ms * table.built_in_ms
    assert list(table.piece_per_ms * table.piece_ms) == pytest.approx(list(work), rel=0.01)
    assert device.model in table.columns.name


@pytest.mark.slow
def test_a_stage_is_timed_by_its_spans(device, stages):
    table = time_piece(stages["reduce"], 6, G1, device, seconds=0)
    assert len(table) == 2 and (table.piece_ms > 0).all()
    with pytest.raises(ValueError, match="never runs"):
        time_piece(own.from_the_other_end, 4, G1, device, config=MsmConfig(accumulation="xyzz"))


@pytest.mark.slow
@needs_compiler
def test_the_tools_run_through_the_gpus_host_code(fake_gpu, stages, cuda, monkeypatch):
    @kit.stage("batch_add")
    @cuda.jit
    def lifting(points, labels, count, sums):
        i = cuda.grid(1)
        if i < count and labels[i] == 1:
            sums[i] = kit.lift(points[i])

    pieces = list((stages | {"batch_add": lifting}).values())
    own.run_on_fake_gpu(fake_gpu, pieces, monkeypatch)
    for piece in [*pieces, own.textbook]:
        assert (time_piece(piece, 4, G1, fake_gpu, seconds=0).piece_ms > 0).all()
    with pytest.raises(WrongPieceError, match="for equal points"):
        check_piece(own.no_doubling, G1, fake_gpu)
    circuit, witness = generate_circuit(5, device="cpu")
    key, piece = setup(circuit, "cpu", seed=0), own.textbook.only(G1)
    table = predict_proofs(piece, key, witness, fake_gpu, circuit=circuit, seconds=0)
    assert "msm H" in table.attrs["speed_ups"]


@pytest.mark.slow
def test_a_wrong_piece_is_never_timed(device):
    with pytest.raises(WrongPieceError):
        time_piece(own.no_doubling, 6, G1, device)


@pytest.mark.slow
def test_the_prediction_changes_only_the_stages_that_hold_the_piece(device, monkeypatch):
    monkeypatch.setattr(prediction, "interval_of", lambda *_: Interval(400, 200, 800))
    circuit, witness = generate_circuit(6, device=device)
    key, piece = setup(circuit, device, seed=0), own.textbook.only(G1)
    table = predict_proofs(piece, key, witness, device, circuit=circuit, seconds=0, workers=1)
    changed = table.attrs["speed_ups"]
    assert changed["msm H"] == changed["batch add L"] == 1 / 400
    assert not any(stage.endswith("B2") or stage == "ntt" for stage in changed)
    row = table.loc["textbook"]
    assert row.low_percent < row.change_percent < row.high_percent < 0
    assert table.columns.name.startswith("simulated")


@pytest.mark.slow
def test_both_sides_of_a_prediction_have_the_same_key_and_settings(monkeypatch):
    circuit, witness = generate_circuit(8, device="cpu")
    key, piece, gpu = setup(circuit, "cpu", seed=0), own.textbook.only(G1), make_gpu()
    seen = {"queue_msm": set(), "queue_ones": set(), "quotient": set()}

    def spy(name, note):
        real = getattr(prover_stages, name)
        monkeypatch.setattr(prover_stages, name, lambda *a: seen[name].add(note(a)) or real(*a))

    spy("queue_msm", lambda arguments: arguments[3])
    spy("queue_ones", lambda arguments: arguments[3])
    spy("quotient", lambda arguments: arguments[1])  # where the key is kept
    predict_proofs(piece, key, witness, gpu, circuit=circuit, config=MsmConfig(window=5), seconds=0)
    assert len(seen["quotient"]) == 1
    for name, window in (("queue_msm", 5), ("queue_ones", None)):
        sides = {MsmConfig(window=window, portable=True, pieces=used) for used in ((), [piece])}
        # The blinding and the check have sums of their own, with no config or with tables.
        assert {config for config in seen[name] if config and not config.tables} == sides


def test_a_timed_transform_is_wrong_if_one_value_is(device):
    problem = NttProblem(BLS12_381, 4, device)
    values = problem.run(None).numpy()
    assert problem.is_right(device.upload(values))
    values[-1, 0] ^= 1
    assert not problem.is_right(device.upload(values))
