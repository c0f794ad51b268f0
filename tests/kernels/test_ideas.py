"""The manual's larger ideas and the starting pieces are right, and their mistakes are explained."""

import functools
import pickle
import re

import numpy as np
import own_pieces as own
import pytest
from manual_pieces import cells, failure, piece_named
from oracles import assert_multiple

from msmlab.curves import BN254, G1, G2
from msmlab.field import Fp, Fr
from msmlab.kernels import MsmConfig, batch_add, kit, msm, msm_many, ntt
from msmlab.kernels.polynomial.contract import OwnTransform
from msmlab.kernels.replaceable import REPLACEABLE
from msmlab.prover import Prover, load_key, load_proof, load_witness, setup
from msmlab.runtime import DeviceError
from msmlab.workbench import (
    WrongPieceError,
    check_piece,
    disassemble_piece,
    generate_circuit,
    inspect_piece,
    piece_share,
    predict_proofs,
    random_scalars,
    source_of,
    starting_piece,
    time_piece,
)
from msmlab.workbench.workloads.scalars import inner_product

pytestmark = pytest.mark.usefixtures("cuda")


IDEAS = ["projective", "warp_inversion", "warp_reduction", "with_carries", "tensor_cores"]


def test_every_name_has_its_source_and_a_starting_piece():
    for name in REPLACEABLE:
        assert piece_named(name).replaces == name
        compile(source_of(name), name, "exec")
    assert "def add_pairs" in source_of("halve") and "def _add_scaled" in source_of("add")
    assert "<span" in source_of("double")._repr_html_()
    with pytest.raises(ValueError, match="tensor_cores"):
        starting_piece("__init__")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*IDEAS, "radix_2", *REPLACEABLE])
def test_it_passes_its_check(device, name):
    assert check_piece(piece_named(name), G1, device).inputs.min() > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["projective_in_g2", "warp_inversion"])
def test_it_passes_in_g2(device, name):
    assert check_piece(piece_named(name), G2, device).inputs.min() > 0


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "instruction", "counts"),
    [
        ("projective", "IMAD.WIDE", {"multiplications": 11, "squarings": 0}),
        ("warp_inversion", "SHFL.IDX", {}),
        ("warp_reduction", "VOTE", {}),
        ("with_carries", "IMAD", {"word_products": 300}),
        ("tensor_cores", "IMMA", {"word_products": 156}),
        ("radix_2", "IMAD.WIDE", {}),
        ("multiply_fr", "IMAD", {"word_products": 128}),
    ],
)
def test_it_is_inspected_without_a_gpu(name, instruction, counts):
    column = inspect_piece(piece := piece_named(name), capability=(9, 0)).xs(piece.name, 1, 1)
    assert counts.items() <= dict(column.iloc[:, 0].dropna()).items()
    assert instruction in disassemble_piece(piece, capability=(9, 0))


@pytest.mark.slow
def test_all_the_calls_of_some_ptx_share_one_copy_of_its_array():
    @kit.ptx(
        """// .shared .b32 words[8];
        .shared.b32 words[32]; /* It is not in .global memory. */
        st.volatile.shared.b32 [words], $1; mov.b32 $0, $1;"""
    )
    def same(word):
        return word

    piece = kit.formula("double")(lambda point: kit.double(point) if same(1) * same(2) else point)
    assert list(inspect_piece(piece, capability=(9, 0)).loc["shared_bytes"]) == [0, 128]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*IDEAS, "radix_2", "multiply_fr"])
def test_it_is_timed_and_turned_into_proofs(device, name):
    piece = piece_named(name).only(G1)
    if not device.is_cuda and name in ("warp_inversion", "warp_reduction", "tensor_cores"):
        with pytest.raises(DeviceError, match="timed only on a GPU"):
            time_piece(piece, 6, G1, device)
        return
    assert (time_piece(piece, 6, G1, device, seconds=0).piece_ms > 0).all()
    circuit, witness = generate_circuit(5, device=device)
    key = setup(circuit, device, seed=0)
    table = predict_proofs(piece, key, witness, device, circuit=circuit, seconds=0)
    assert ("ntt" in table.attrs["speed_ups"]) == (name in ("radix_2", "multiply_fr"))


def test_a_share_is_counted_for_what_runs_in_an_msm():
    for name in ("projective", "warp_inversion"):
        assert piece_share(piece_named(name), 20, G1, "cpu").percent_in_piece["all"] > 50
    with pytest.raises(ValueError, match="runs in an NTT"):
        piece_share(piece_named("radix_2"), 20, G1, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["projective", "buckets", "halve"])
def test_it_serves_every_kind_of_sum(device, name):
    points, logarithms = G1.random_bases(90, device=device)
    scalars, pieces = random_scalars(90), [piece_named(name)]
    for settings in (
        {"accumulation": "all-affine", "glv": True, "chunk": 50},
        {"rounds": 2, "tables": True},
    ):
        config = MsmConfig(pieces=pieces, **settings)
        for total in (
            msm(points, scalars, device, config=config),
            *msm_many(points, [scalars] * 2, device, config=config),
        ):
            assert_multiple(total, G1, inner_product(logarithms, scalars))
        assert msm(points[:0], [], device, config=config).is_infinity
    flags = np.arange(90) % 7 > 0
    total = batch_add(points, flags, device, config=MsmConfig(rounds=3, pieces=pieces))
    assert_multiple(total, G1, sum(logarithms[flags].tolist()))


@pytest.mark.slow
@pytest.mark.parametrize("names", [["radix_2"], ["multiply_fr"], ["radix_2", "multiply_fr"]])
def test_a_transform_of_your_own_does_all_that_the_built_in_does(
    device, samples, names, monkeypatch
):
    config = MsmConfig(pieces=list(map(piece_named, names)))
    for size in (1, 2, 2048):
        values = np.random.default_rng(size).integers(0, 2**32, (3, size, 8), np.uint32)
        for inverse in (False, True):
            for more in ({}, {"coset": 7, "bit_reversed": True}):
                run = functools.partial(ntt, values, device, inverse=inverse, **more)
                assert np.array_equal(run(config=config), run())
    calls, real = [], OwnTransform.__call__
    monkeypatch.setattr(OwnTransform, "__call__", lambda *a: calls.append(real(*a)))
    folder = samples / "multiplier"
    prover = Prover(load_key(folder / "circuit.zkey"), device, config=config)
    proof = prover.prove(load_witness(folder / "witness.wtns"), (11, 13))
    assert proof == load_proof(folder / "proof_r11_s13.json")
    assert len(calls) == 6 * ("radix_2" in names)


@pytest.mark.slow
def test_a_transform_is_checked_again_at_each_size(device):
    (kernel,) = piece_named("radix_2").functions
    short = kit.stage("ntt", threads=1024, steps=lambda n: n.bit_length() - 1)(kernel)
    config = MsmConfig(pieces=[short])
    assert ntt([1, 2], device, config=config) == ntt([1, 2], device)
    with pytest.raises(WrongPieceError, match=r"in Fr .* for 4096 values: \d+ of them differ"):
        ntt(range(4096), device, config=config)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["halve", "ntt"])
def test_a_new_stage_that_does_nothing_is_wrong(device, name):
    error = failure(kit.stage(name)(lambda count: None), device)
    assert re.search(r"pair \d+ is .*points\[0\]|values\[0\] is not", str(error))


@pytest.mark.slow
def test_a_wrong_constant_in_a_representation_is_caught(device):
    error = failure(cells()["complete"](Fp(4)), device)
    assert error.case == "add_affine of ordinary points"
    assert error.expected == error.inputs["a"] + error.inputs["b"]
    assert error._render_traceback_() == [f"WrongPieceError: {error}"]


@pytest.mark.slow
def test_a_product_in_fr_must_stay_under_r(device):
    @kit.limb_product(field=Fr)
    def lazy(w, a, b):
        total = kit.built_in_product(w, a, b)
        return [w.add(x, y, k > 0) for k, (x, y) in enumerate(zip(total, kit.R_WORDS, strict=True))]

    assert "which is r or more" in str(failure(lazy, device))


@pytest.mark.slow
def test_a_shuffle_that_only_part_of_a_warp_reaches_is_named(cuda):
    def returning(digits, count):
        if cuda.grid(1) < count:
            digits[0] = kit.shuffle(count, 0)

    def waiting(count):
        if kit.lane() < 8:
            kit.ballot(count)
        cuda.syncthreads()

    for kernel, words in ((returning, "1 of .* reach shuffle"), (waiting, "8 of .* reach ballot")):
        assert re.search(words, str(failure(kit.stage("digits")(kernel), "cpu")))


@pytest.mark.slow
def test_a_meaning_is_compared_with_what_the_device_computes(device):
    @kit.ptx("mul.hi.u32 $0, $1, $1;")
    def cube(a):
        return a * a * a >> 64  # This overflows when it is compiled, and is not what the PTX does.

    piece = kit.formula("double")(lambda point: point if cube(1) else kit.double(point))
    assert failure(piece, device).case == "the PTX of cube"


@pytest.mark.slow
def test_inlines_that_share_their_code_are_kept_apart(device):
    def adding(amount):
        exec("def plus(a): return a + AMOUNT", scope := {"AMOUNT": amount})
        return kit.ptx(f"add.u32 $0, $1, {amount};")(scope["plus"])

    one, two = adding(1), adding(2)
    piece = kit.formula("double")(lambda p: kit.double(p) if two(0) - one(0) == 1 else p)
    assert sum("PTX of plus" in case for case in check_piece(piece, G1, device).index) == 2


@pytest.mark.slow
def test_inline_ptx_and_constants_work_beside_a_product_of_your_own(device):
    beta = G1.curve.endomorphism(2).factors.x  # a cube root of 1

    @kit.ptx("not.b32 $0, $1;")
    def inverted(a):
        return ~a

    @kit.limb_product(everywhere=False)
    def twice_inverted(w, a, b):
        return kit.built_in_product(w, [w.ptx(inverted, w.ptx(inverted, x)) for x in a], b)

    @kit.formula("add_along")
    def round_trip(a, b, slope):
        factor = beta
        for _ in range(2):
            factor = slope.one() * factor * beta
        return kit.add_along(a, b, kit.dot(slope, factor, beta, 0 * slope))

    config = MsmConfig(rounds=1, pieces=[twice_inverted, round_trip])
    points, logarithms = G1.random_bases(40)
    assert_multiple(msm(points, [3] * 40, device, config=config), G1, 3 * sum(logarithms.tolist()))


def test_pieces_keep_their_fingerprints_and_constants_are_part_of_them():
    cloudpickle = pytest.importorskip("cloudpickle")

    def scaling(factor):
        return kit.formula("double")(lambda point: kit.Xyzz(factor * point.x, *point[1:]))

    assert scaling(Fp(2)) == scaling(Fp(2)) != scaling(Fp(3))
    assert scaling(Fp(0)) != scaling(BN254.Fp(0)) != scaling(BN254.Fr(0))
    pieces = [piece_named(name) for name in ("buckets", "tensor_cores", "warp_reduction")]
    pieces += [piece_named("multiply", BN254), piece_named("multiply_fr", BN254)]
    for piece in (*pieces, scaling(BN254.Fp(2))):
        copy = pickle.loads(cloudpickle.dumps(piece))
        assert copy == piece and copy.family is piece.family


def test_what_cannot_work_is_refused_at_once():
    with pytest.raises(ValueError, match="textbook works on XYZZ buckets"):
        MsmConfig(pieces=[piece_named("projective"), own.textbook])
    with pytest.raises(ValueError, match="no room for one for halve"):
        MsmConfig(pieces=[piece_named("halve"), piece_named("accumulate")])
    with pytest.raises(TypeError, match="cannot use shuffle_up, which needs the whole warp"):
        kit.formula("double")(lambda point: kit.shuffle_up(point, 1))
    with pytest.raises(ValueError, match=r"uses \$2"):
        kit.ptx("add.u32 $0, $1, $2;")(lambda a: a)


@pytest.mark.slow
def test_a_slip_is_explained_in_plain_words_at_the_users_line(device):
    @kit.formula("double")
    def plus_one(point):
        return kit.Xyzz(point.x + 1, point.y, point.zz, point.zzz)

    @kit.formula("add_affine")
    def unlifted(a, b):
        return kit.add(a, b)

    with pytest.raises(TypeError, match=r"point\.x \+ 1.*there is no add\(Fp, 1\): only \* takes"):
        check_piece(plus_one, G1, device)
    with pytest.raises(TypeError, match=r"`return kit\.add\(a, b\)`.*'zz'") as caught:
        check_piece(unlifted, G1, device)
    assert len(caught.value._render_traceback_()) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("slip", "hint"),
    [
        (lambda p: p + p, r"not tuple: add points with kit\.add"),
        (lambda p: kit.double(p + p), r"add\(Xyzz, Xyzz\): add points with kit\.add"),
        (lambda p: p - p, r"sub\(Xyzz, Xyzz\): add points with kit\.add"),
        (lambda p: kit.infinity(p.x & 1), r"and_\(BN254\.Fp, 1\): read its bits"),
        (lambda p: kit.infinity(1 - p.x), r"sub\(1, BN254\.Fp\): only \* takes"),
        (lambda p: kit.infinity(p.x >> 1), r"rshift\(BN254\.Fp, 1\): read its bits"),
        (lambda p: kit.infinity(p.x**2), r"pow\(BN254\.Fp, 2\): use square"),
        (lambda p: kit.infinity(p.x / p.y), r"truediv\(.*\): multiply by inverse"),
        (lambda p: p if p.x == 0 else kit.double(p), r"eq\(BN254\.Fp, 0\): only \* takes"),
    ],
    ids=range(9),
)
def test_each_hint_fits_its_slip(device, slip, hint):
    with pytest.raises(TypeError, match=hint) as caught:
        check_piece(kit.formula("double")(slip), BN254.G1, device)
    assert "mixes" not in str(caught.value)


@pytest.mark.slow
def test_the_new_stages_run_through_the_gpus_host_code(fake_gpu, monkeypatch):
    pieces = [piece_named(name) for name in ("halve", "projective", "ntt")]
    own.run_on_fake_gpu(fake_gpu, pieces[::2], monkeypatch)
    config, (points, logarithms) = MsmConfig(rounds=2, pieces=pieces), G1.random_bases(70)
    total = msm(points, scalars := random_scalars(70), fake_gpu, config=config)
    assert_multiple(total, G1, inner_product(logarithms, scalars))
    assert ntt(range(8), fake_gpu, coset=7, config=config) == ntt(range(8), "cpu", coset=7)
