"""Every way that an MSM can be planned gives the same point, within the memory that it promised."""

import gc
import pickle
import random
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import assert_multiple, multiples, points_outside_subgroup
from py_ecc import optimized_bls12_381 as py_ecc

from msmlab.curves import BN254, G1
from msmlab.curves.families import family_of
from msmlab.field import Fr
from msmlab.kernels import MsmConfig, batch_add, msm, msm_memory, split_msm
from msmlab.kernels.entries import partition, sorting
from msmlab.kernels.entries.digits import NEGATED, NOTHING, cut
from msmlab.kernels.pippenger import planning, tables
from msmlab.kernels.pippenger.msm import plan_msm
from msmlab.kernels.windows import Windows
from msmlab.runtime import CpuDevice, DeviceError, get_device
from msmlab.timeline import Recorder
from msmlab.workbench.workloads.scalars import DISTRIBUTIONS, inner_product, random_scalars

CONFIGS = [
    MsmConfig(accumulation="xyzz"),
    MsmConfig(accumulation="affine"),
    MsmConfig(rounds=2, window=5),
    MsmConfig(rounds=8, window=3),
    MsmConfig(tables=True),
    MsmConfig(tables=True, rounds=3, chunk=700, window=9),
    MsmConfig(memory_limit=2**20),
    MsmConfig(rounds=3, portable=True),
    MsmConfig(glv=True),
    MsmConfig(glv=False),
    MsmConfig(accumulation="all-affine"),
    MsmConfig(accumulation="all-affine", glv=True, rounds=2, chunk=700, window=11),
    MsmConfig(accumulation="all-affine", tables=True, window=4),
]


def settings(config):
    return ",".join(f"{name}={value}" for name, value in vars(config).items() if value)


def check(group, count, device, config, distribution="uniform", resident=False):
    points, logarithms = group.random_bases(count, device=device if resident else "cpu")
    scalars = random_scalars(count, distribution, curve=family_of(group.curve))
    total = msm(points, scalars, device, config=config)
    assert_multiple(total, group, inner_product(logarithms, scalars))


def stages_of(points, device, config):
    recorder = Recorder()
    msm(points, random_scalars(len(points)), device, config=config, recorder=recorder)
    return list(recorder.trace().spans.stage)


def peak_bytes(device, work):
    if device.is_cuda:
        before = device.memory_use().current
        work()
        return device.memory_use().peak - before
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("config", CONFIGS, ids=settings)
@pytest.mark.parametrize("distribution", ["uniform", "extremes"])
def test_every_method(device, group, config, distribution):
    check(group, 1501, device, config, distribution)


@pytest.mark.parametrize("config", CONFIGS, ids=settings)
@pytest.mark.parametrize("count", [0, 1])
def test_every_method_on_next_to_nothing(device, config, count):
    check(G1, count, device, config)


@pytest.mark.parametrize("config", CONFIGS[:5], ids=settings)
def test_chunks_of_7_on_20_points(device, default_group, config):
    config = replace(config, chunk=7)
    check(default_group, 20, device, config)
    assert stages_of(default_group.random_bases(20)[0], device, config).count("sort") == 3


def test_the_chosen_accumulation_is_the_one_that_runs(device):
    points, _ = G1.random_bases(100)
    assert "halve" in stages_of(points, device, MsmConfig(accumulation="affine"))
    assert "halve" not in stages_of(points, device, MsmConfig(accumulation="xyzz"))


@given(
    terms=st.lists(st.tuples(st.integers(-2, 2), st.sampled_from([1, 1, 2, -1])), max_size=40),
    rounds=st.integers(1, 4),
)
def test_equal_opposite_and_infinite_points_share_an_inversion(device, group, terms, rounds):
    points = multiples(group, [logarithm for logarithm, _ in terms])
    total = msm(points, [k for _, k in terms], device, config=MsmConfig(rounds=rounds))
    assert_multiple(total, group, sum(logarithm * k for logarithm, k in terms))


def test_a_long_batch_full_of_special_cases(device, group):
    """So many that one thread's batch holds doublings, cancellations and infinities together."""
    rng = np.random.default_rng(1)
    choices = rng.integers(0, 5, 400_000 if device.is_cuda else 4000)
    few = multiples(group, range(-2, 3))
    points = replace(few, buffer=device.upload(few.buffer.numpy()[choices]))
    total = batch_add(points, np.ones(len(points), bool), device, config=MsmConfig(rounds=3))
    assert_multiple(total, group, int((choices - 2).sum()))


def test_a_point_with_x_zero_is_not_taken_for_infinity(device):
    """(0, 2) is on G1's curve, and batch addition is right outside the subgroup too."""
    odd = (py_ecc.FQ(0), py_ecc.FQ(2), py_ecc.FQ(1))
    pool = [odd, py_ecc.neg(odd), py_ecc.G1, py_ecc.Z1, *points_outside_subgroup(G1)]
    chosen = random.Random(0).choices(pool, k=200)
    points = G1.from_py_ecc(chosen, check_subgroup=False)
    total = batch_add(points, [True] * 200, device, config=MsmConfig(rounds=4))
    expected = py_ecc.Z1
    for point in chosen:
        expected = py_ecc.add(expected, point)
    assert py_ecc.eq(total.to_py_ecc(), expected)


def test_batch_addition_in_chunks(device, default_group):
    points, logarithms = default_group.random_bases(20)
    selected = np.arange(20) % 3 != 0
    total = batch_add(points, selected, device, config=MsmConfig(chunk=7))
    assert_multiple(total, default_group, sum(logarithms[selected].tolist()))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(
    ("count", "width", "shared", "multiple"),
    [
        (1, 8, False, 1),
        (5632, 2, False, 4),
        (45100, 10, True, 1),
        (9001, 13, False, 8),
        (5000, 17, False, 1),
        (4000, 22, True, 2),
    ],
)
@pytest.mark.parametrize("sort", [sorting.sort, partition.sort], ids=["direct", "two passes"])
def test_both_sorts_against_numpy(device, sort, distribution, count, width, shared, multiple):
    """5,632 digits fill one tile, and 45,100 overflow the tiles that one team counts.

    The wide windows spread a tile over more buckets than it has bins for.
    """
    windows, rows = Windows.at_most(width, 255, shared), count + 5 if shared else 0
    with device.stream() as stream:
        digits = cut(stream, Fr, stream.fetch(random_scalars(count, distribution)), windows)
        entries, starts = (
            stream.download(b) for b in sort(stream, digits, windows, rows, multiple)
        )
    window, scalar = np.nonzero(digits.numpy() != NOTHING)
    digit = digits.numpy()[window, scalar].astype(np.int64)
    sizes = np.bincount(digit % NEGATED, minlength=windows.buckets)
    assert starts[0] == 0 and np.array_equal(np.diff(starts), -(-sizes // multiple) * multiple)
    bucket = np.repeat(np.arange(windows.buckets), np.diff(starts))
    entries, is_padding = (
        entries[: starts[-1]],
        np.arange(starts[-1]) >= (starts[:-1] + sizes)[bucket],
    )
    assert (entries[is_padding] == NOTHING).all()
    expected = digit % NEGATED << 32 | digit & NEGATED | window * rows + scalar
    assert np.array_equal(np.sort((bucket << 32 | entries)[~is_padding]), np.sort(expected))


@pytest.mark.slow
@pytest.mark.parametrize("config", CONFIGS, ids=settings)
@pytest.mark.parametrize("resident", [True, False])
def test_memory_stays_under_the_estimate(device, group, config, resident):
    count, home = 2**17 if device.is_cuda else 3000, device if resident else get_device("cpu")
    if config.memory_limit and device.is_cuda:
        config = MsmConfig(memory_limit=2**26)
    points, scalars = group.random_bases(count, device=home)[0], home.upload(random_scalars(count))
    msm(replace(points), scalars, device, config=config)  # loading kernels takes host memory
    promised = msm_memory(group, count, device, config=config, resident=resident)
    peak = peak_bytes(device, lambda: msm(points, scalars, device, config=config))
    assert promised / 3 < peak <= promised <= (config.memory_limit or promised)


def test_the_estimate_allocates_nothing_and_needs_no_points(device):
    assert peak_bytes(device, lambda: msm_memory(G1, 2**27, device)) < 2**24
    assert msm_memory(G1, 2**27, device, config=MsmConfig(memory_limit=2**30)) <= 2**30


@pytest.mark.parametrize("log_size", [20, 22, 24])
def test_a_gpu_skips_the_affine_rounds_where_they_would_wait_for_memory(fake_gpu, log_size):
    def rounds(group):
        task = planning.Task(group.curve, 2**log_size, fake_gpu, MsmConfig(), 0)
        return planning._best_plan(task, True, None).rounds(task.count)

    assert rounds(BN254.G1) == 0 < min(rounds(G1), rounds(BN254.G2))


def test_a_limit_that_nothing_fits_is_refused(device):
    with pytest.raises(DeviceError, match=r"needs at least [\d,]+ bytes, but .* only 1,000"):
        check(G1, 20, device, MsmConfig(memory_limit=1000))


def test_the_default_limit_is_the_free_memory(monkeypatch):
    device, (points, _) = CpuDevice(2), G1.random_bases(2**16)
    monkeypatch.setattr(device, "room_for", lambda size: min(size, 2**23))
    chosen = plan_msm(device, points, random_scalars(len(points)), MsmConfig())
    assert len(chosen.chunks) > 1 and chosen.memory <= 2**23


@given(
    count=st.integers(0, 2**30),
    uploads=st.sampled_from([0, 32, 128]),
    window=st.none() | st.integers(1, 24),
    rounds=st.none() | st.integers(1, 8),
)
def test_chunks_cover_the_points_and_their_entries_fit_31_bits(count, uploads, window, rounds):
    config = MsmConfig(window=window, rounds=rounds, memory_limit=2**60)
    chosen = planning.plan(planning.Task(G1.curve, count, get_device("cpu"), config, uploads))
    edges = [0, *(rows.stop for rows in chosen.chunks)]
    assert [rows.start for rows in chosen.chunks] == edges[:-1] and edges[-1] == count
    for length in set(np.diff(edges).tolist()):
        digits, multiple = chosen.digits(length), 1 << chosen.rounds(length)
        assert 0 < length <= chosen.chunk
        assert sorting.padded_length(digits, chosen.buckets, multiple) < 2**31


def test_bases_that_do_not_fit_stream_from_the_host(gpu, group):
    count, config = 2**20 + 3, MsmConfig(memory_limit=2**26)  # less than the bases
    assert peak_bytes(gpu, lambda: check(group, count, gpu, config)) <= config.memory_limit


def test_scalars_in_pinned_memory(device):
    count = 2**19 + 1 if device.is_cuda else 100
    points, logarithms = G1.random_bases(count, device=device)
    scalars = device.pinned((count, 8), np.uint32)
    scalars[:] = random_scalars(count)
    assert_multiple(msm(points, scalars, device), G1, inner_product(logarithms, scalars))


def test_tables_are_built_once_for_their_own_points_and_die_with_them(device):
    config, (points, _) = MsmConfig(tables=True), G1.random_bases(50, seed=1)
    assert "tables" in stages_of(points, device, config)
    assert "tables" not in stages_of(points, device, config)
    assert "tables" in stages_of(points, device, replace(config, window=4))
    check(G1, 50, device, config)
    gc.collect()
    held = len(tables._kept)
    del points
    assert len(tables._kept) == held - 1


def test_a_slice_that_is_taken_again_keeps_its_tables(device):
    config, (points, logarithms) = MsmConfig(tables=True), G1.random_bases(64, device=device)
    slices = [slice(0, 32), slice(32, 64), slice(0, 16), slice(0, 32)]
    built = ["tables" in stages_of(points.to(device)[part], device, config) for part in slices * 2]
    assert built == [True] * 3 + [False] * 5
    for part in slices:
        total = msm(points[:][part], range(len(logarithms[part])), device, config=config)
        assert_multiple(total, G1, sum(k * x for k, x in enumerate(logarithms[part].tolist())))
    assert len(pickle.dumps(points[:1])) < len(pickle.dumps(points)) - 62 * 96


def test_the_tables_of_ever_new_slices_do_not_pile_up():
    config, (points, _) = MsmConfig(tables=True), G1.random_bases(20)
    for first in range(10):
        msm(points[first : first + 10], range(10), "cpu", config=config)
    assert len(tables._kept[points]) == 4


@pytest.mark.parametrize(
    "options",
    [
        {"accumulation": "jacobian"},
        {"accumulation": "xyzz", "rounds": 2},
        {"tables": 8},
        {"chunk": 0},
        {"block": 100},
    ],
)
def test_impossible_plans_are_refused(options):
    with pytest.raises(ValueError, match=r"accumulation|tables|chunk|block"):
        MsmConfig(**options)


def test_settings_may_come_from_numpy():
    assert MsmConfig(window=np.int64(8)) == MsmConfig(window=8)


@pytest.mark.parametrize("config", [MsmConfig(tables=True), MsmConfig(memory_limit=2**30)])
def test_the_split_refuses_what_it_cannot_honour(config):
    with pytest.raises(ValueError, match="use msm"):
        split_msm(G1.random_bases(2)[0], [1, 2], config=config)


def test_a_count_must_be_an_integer():
    with pytest.raises(TypeError):
        msm_memory(G1, 1e3)
    assert msm_memory(G1, np.int32(2**27), "cpu") == msm_memory(G1, 2**27, "cpu")


@pytest.mark.parametrize("selected", [{0, 1}, {0: True, 1: False}])
def test_a_selection_without_an_order_is_refused(selected):
    with pytest.raises(TypeError, match="sequence of flags"):
        batch_add(G1.random_bases(2)[0], selected)


def test_tables_outlive_their_replacement_until_the_stream_has_read_them(device):
    points, _ = G1.random_bases(5)
    with device.stream() as stream:
        first = tables.tables_for(stream, points, Windows.at_most(8, 255, True))
        with device.stream() as other:
            tables.tables_for(other, points, Windows.at_most(5, 255, True))
        assert any(kept is first for kept in stream._kept)
