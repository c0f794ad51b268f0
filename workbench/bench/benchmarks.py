"""Time the MSM, batch addition and the NTT. Every answer is checked before its time counts.

A stage's rate is the number of Fp products that its algorithm needs, divided by its time.
"""

import operator
import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ...curves import G1, Point, Points
from ...curves.families import family_of
from ...curves.group import Group
from ...curves.py_ecc_points import py_ecc_multiple
from ...field import Fr
from ...field.codegen.known_factor import signed_product
from ...field.codegen.lowering import record
from ...field.prime import ScalarField, from_limbs
from ...field.twiddles import COPIES
from ...kernels import MsmConfig, msm_many, ntt, split_msm
from ...kernels.config import as_config
from ...kernels.pippenger.msm import plan_msm
from ...kernels.pippenger.planning import Plan, Task, plan
from ...kernels.polynomial.transforms import root_of_unity
from ...kernels.polynomial.vectors import differences
from ...runtime import Buffer, Device, get_device
from ...timeline import Recorder
from ..records.record import Measurement
from ..records.timing import measure
from ..workloads.problems import (
    BatchAddProblem,
    Inputs,
    MsmProblem,
    curve_case,
    label,
    settings_of,
    size_of,
)
from ..workloads.scalars import evaluate, inner_product, random_scalars
from .costs import formula_cost, products_in, word_products


def bench_msm(
    log_size: int,
    group: Group = G1,
    device: str | Device = "auto",
    repeats: int = 5,
    *,
    distribution: str = "uniform",
    full_share: float = 0.01,
    split: bool = False,
    pinned: bool = False,
    config: MsmConfig | None = None,
) -> Measurement:
    """Time `msm`, or `split_msm` if `split`, until the host has the result.

    The points start on the device. So do the scalars, unless they start in `pinned` host memory.
    """
    device, inputs = (
        get_device(device),
        Inputs(group.name, operator.index(log_size), distribution, 0),
    )
    problem = MsmProblem(inputs, device, full_share, pinned)
    points, scalars = problem.points, problem.scalars
    chosen = plan_msm(device, points, scalars, as_config(config))

    def run(recorder: Recorder | None) -> Point:
        if split:
            return split_msm(points, scalars, device, config=config, recorder=recorder)
        return problem.run(config, recorder)

    case = inputs.case() | ({"full_share": full_share} if distribution == "witness" else {})
    case |= _settings(device, config, split=split, pinned=pinned)
    figures = {} if split else plan_figures(chosen)
    if chosen.table_bytes and not split:
        run(building := Recorder())
        built: Any = building.trace().stage_times().query("stage == 'tables'")
        figures |= {
            "table_gib": chosen.table_bytes / 2**30,
            "table_build_ms": float(built.total_ms.sum()),
        }
    result = _measure_sum("msm", case, device, run, problem.is_right, repeats)
    if distribution == "uniform" and not split:
        figures |= _rates(result, _useful_products(group, chosen, 1))
    return replace(result, figures=figures | result.figures)


def bench_msm_many(
    log_size: int,
    sums: int = 128,
    group: Group = G1,
    device: str | Device = "auto",
    repeats: int = 5,
    *,
    config: MsmConfig | None = None,
) -> Measurement:
    """Time `msm_many` for so many rows of uniform scalars, which start on the device."""
    device, size = get_device(device), size_of(operator.index(log_size))
    points, logarithms = group.random_bases(size, device=device)
    scalars = random_scalars(sums * size, curve=family_of(group.curve)).reshape(sums, size, 8)
    products = (inner_product(logarithms, row) for row in scalars)
    expected = [py_ecc_multiple(group.curve, product) for product in products]
    rows = device.upload(scalars)

    def run(recorder: Recorder | None) -> Points:
        return msm_many(points, rows, device, config=config, recorder=recorder)

    def is_right(totals: Points) -> bool:
        return [total.affine for total in totals] == expected

    case = {"group": group.name, "log_size": log_size, "sums": sums} | _settings(device, config)
    return _measure_sum("msm-many", case, device, run, is_right, repeats)


def bench_batch_add(
    log_size: int,
    group: Group = G1,
    device: str | Device = "auto",
    repeats: int = 5,
    *,
    share: float = 0.5,
    config: MsmConfig | None = None,
) -> Measurement:
    """Time `batch_add` of a random `share` of the points."""
    device = get_device(device)
    problem = BatchAddProblem(group.name, operator.index(log_size), device, share)
    case = {"group": group.name, "log_size": log_size, "share": share} | _settings(device, config)
    run = partial(problem.run, config)
    result = _measure_sum("batch-add", case, device, run, problem.is_right, repeats)
    task = Task(group.curve, len(problem.points), device, as_config(config), 0)
    chosen = plan(task, windowed=False)
    rates = _rates(result, _useful_products(group, chosen, problem.selected_share))
    return replace(result, figures=plan_figures(chosen) | rates | result.figures)


def bench_ntt(
    log_size: int, device: str | Device = "auto", repeats: int = 5, *, field: type[ScalarField] = Fr
) -> Measurement:
    """Time a forward `ntt` with default settings, on coefficients that are on the device."""
    device, size, curve = get_device(device), 2**log_size, family_of(field)
    root = root_of_unity(size, field(field.family.generator))
    coefficients = random_scalars(size, curve=curve)
    source, rng = device.upload(coefficients), random.Random(0)
    places = [0, size - 1, rng.randrange(size), rng.randrange(size)]
    expected = [evaluate(coefficients, int(root**place), curve.R) for place in places]

    def run(recorder: Recorder | None) -> Buffer:
        return ntt(source, device, field=field, recorder=recorder)

    def is_right(values: Buffer) -> bool:
        """Check a few values against NumPy, and all of them by transforming back.

        The device compares them, as a download would leave it idle and slow the next call.
        """
        if [from_limbs(values[k : k + 1].numpy(), 32)[0] for k in places] != expected:
            return False
        restored = ntt(values, device, field=field, inverse=True)
        with device.stream() as stream:
            return not differences(stream, field, restored, source)

    result = measure("ntt", {"log_size": log_size} | curve_case(curve), run, is_right, repeats)
    products = log_size * size // 2 - (size - 1)  # the first twiddle of each level is 1
    each = products_in(record(signed_product, (field.modulus,), 1 + COPIES, field.modulus.size, 32))
    rates = _rates(result, {"ntt": products * each / word_products(curve.Fp)})
    return replace(result, figures=rates)


def _measure_sum(
    benchmark: str,
    case: dict[str, Any],
    device: Any,
    run: Callable[[Recorder | None], Any],
    is_right: Callable[[Any], bool],
    repeats: int,
) -> Measurement:
    """Time a sum. On a GPU, also report the most memory that it took beyond its inputs."""
    if device.is_cuda and "pieces" in case:
        run(None)  # Their check takes memory of its own.
    before = device.memory_use().current if device.is_cuda else 0
    result = measure(benchmark, case, run, is_right, repeats)
    if not device.is_cuda:
        return result
    return replace(result, figures={"working_gib": (device.memory_use().peak - before) / 2**30})


def _settings(device: Any, config: MsmConfig | None, **others: Any) -> dict[str, Any]:
    """Return the settings that are not at their defaults, and a CPU's number of threads."""
    settings = {name: label(value) for name, value in settings_of(config).items()}
    others |= {"threads": getattr(device, "threads", 0)}
    return settings | {name: value for name, value in others.items() if value}


def plan_figures(chosen: Plan) -> dict[str, float]:
    windows = chosen.windows
    shape = {"window_bits": windows.width, "scalar_parts": windows.parts} if windows else {}
    rounds = {"affine_rounds": chosen.rounds(chosen.chunk), "all_affine": int(chosen.all_affine)}
    return {**shape, **rounds, "chunks": len(chosen.chunks), "planned_gib": chosen.memory / 2**30}


def useful_calls(chosen: Plan, share: float) -> dict[str, tuple[float, str]]:
    """Return how often each stage must call its formula for uniform scalars, and which formula.

    `share` is the share of the points that take part. Work on padding is not counted. A fold that
    begins with batch-affine steps is counted as if all its steps were.
    """
    halving = left = 0.0
    for rows in chosen.chunks:
        points = rows.stop - rows.start
        digits = chosen.digits(points) * share
        sums = min(digits, digits / 2 ** chosen.rounds(points) + chosen.buckets / 2)
        halving, left = halving + digits - sums, left + sums
    widths = (
        chosen.windows.widths[: 1 if chosen.windows.tables else None] if chosen.windows else [1]
    )
    adding = "batch_affine" if chosen.all_affine else "add_affine"
    return {
        "halve": (halving, "batch_affine"),
        "accumulate": (max(left - chosen.buckets, 0), adding),
        "reduce": (2 * chosen.buckets, "batch_affine" if chosen.affine_steps else "add"),
        "combine": (sum(widths) - 1, "double"),
    }


def _useful_products(group: Group, chosen: Plan, share: float) -> dict[str, float]:
    """Return the number of Fp products that each stage needs, leaving out inversions."""
    counts = useful_calls(chosen, share)
    del counts["combine"]  # It runs on the host.
    return {
        k: n * formula_cost(group, formula)["fp_products"] for k, (n, formula) in counts.items()
    }


def _rates(result: Measurement, products: dict[str, float]) -> dict[str, float]:
    stages = {stage: ms for stage, ms in result.stages_ms.items() if stage in products and ms}
    return {f"{stage}_fp_giga_per_s": products[stage] / ms / 1e6 for stage, ms in stages.items()}
