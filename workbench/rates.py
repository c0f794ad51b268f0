"""How fast a device does field operations and point formulas, with nothing else in the way."""

import functools
import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ..curves import G1, Point
from ..curves.formulas import Xyzz, lift
from ..curves.group import Group
from ..field import Fp, Fp2, Fr, P, R
from ..runtime import Device, get_device
from ..runtime.kernel import Kernel
from ..timeline import Recorder
from . import probes
from .costs import formula_cost
from .records import Measurement
from .timing import measure
from .workloads import is_multiple_of_generator

_INPUTS = 16  # distinct ones, which the threads share; the last thread has the last
_FORMULAS = {
    "double": probes.chain_doublings,
    "add": probes.chain_sums,
    "add_affine": probes.chain_mixed_sums,
}


def bench_field(
    field: Any = Fp, operation: str = "multiply", device: str | Device = "auto", repeats: int = 5
) -> Measurement:
    """The rate of "multiply", "square" or, in Fp, the "textbook" product, on every thread."""
    kernels = {"multiply": probes.chain_products[field], "square": probes.chain_squares[field]}
    kernels |= {"textbook": probes.chain_textbook} if field is Fp else {}
    device = get_device(device)
    rounds, draw = (
        500 if device.is_cuda else 20_000,
        functools.partial(random.Random(0).getrandbits, 512),
    )
    values: Any = [
        Fp2(draw(), draw()) if field is Fp2 else field(draw()) for _ in range(2 * _INPUTS)
    ]
    # The exponents of x and y are a power of two, or neighbouring Fibonacci numbers.
    (x, y), order, low, high = values[-2:], {Fp: P, Fr: R, Fp2: P**2}[field] - 1, 0, 1
    for _ in range(2 * rounds):
        low, high = high, (low + high) % order
    expected = x ** pow(2, 2 * rounds, order) if operation == "square" else x**low * y**high
    case = {"field": field.__name__, "operation": operation}
    chain = _Chain(device, _choose(kernels, operation), field.pack(values), rounds)
    return chain.measure(case, 2 * rounds, lambda out: field.unpack(out) == [expected], repeats)


def bench_formula(
    group: Group = G1, formula: str = "add_affine", device: str | Device = "auto", repeats: int = 5
) -> Measurement:
    """The rate of "double", "add" or "add_affine", on every thread."""
    device, curve = get_device(device), group.curve
    rounds, (points, logarithms) = 128 if device.is_cuda else 2048, group.random_bases(_INPUTS)
    inputs = curve.field.pack(c for point in points for c in lift(point.affine)).reshape(
        _INPUTS, -1
    )
    *_, last = logarithms = logarithms.tolist()
    expected = (
        last << rounds if formula == "double" else last + sum(logarithms) * (rounds // _INPUTS)
    )

    def is_right(out: NDArray[Any]) -> bool:
        total = Point.from_xyzz(curve, Xyzz(*curve.field.unpack(out)))
        return is_multiple_of_generator(total, expected % R)

    chain = _Chain(device, _choose(_FORMULAS, formula)[curve.field], inputs, rounds)
    result = chain.measure({"group": group.name, "operation": formula}, rounds, is_right, repeats)
    products = result.figures["giga_per_s"] * formula_cost(group, formula)["fp_products"]
    return replace(result, figures=result.figures | {"kernel_fp_giga_per_s": products})


def with_shares(result: Measurement, ceiling: float, device: Device) -> Measurement:
    """Turn each stage's rate in Fp products into its share of the device's multiply rate."""
    comparable = result.case.get("threads") in (None, getattr(device, "threads", None))
    suffix, figures = "_fp_giga_per_s", {}
    for name, value in result.figures.items():
        if name.endswith(suffix):
            if not comparable:  # the ceiling was measured on another number of threads
                continue
            name, value = name.removesuffix(suffix) + "_of_ceiling", value / ceiling
        figures[name] = value if isinstance(value, int) else float(f"{value:.5g}")
    return replace(result, figures=figures)


def _choose(kernels: dict[str, Kernel], name: str) -> Kernel:
    if name not in kernels:
        raise ValueError(f"unknown operation {name!r}: use {', '.join(kernels)}")
    return kernels[name]


class _Chain(NamedTuple):
    """A probe that gives each thread a long chain of dependent operations."""

    device: Device
    probe: Kernel
    inputs: NDArray[Any]
    rounds: int

    def measure(
        self, case: dict[str, Any], length: int, is_right: Callable[[Any], bool], repeats: int
    ) -> Measurement:
        threads = _INPUTS * -(-self.device.resident_threads(self.probe) * 8 // _INPUTS)
        inputs = self.device.upload(self.inputs)

        def run(recorder: Recorder | None) -> NDArray[Any]:
            with self.device.stream(recorder) as stream:
                out = stream.empty((threads, inputs.shape[1]))
                with stream.stage("kernel"):
                    self.probe(stream, threads, inputs, _INPUTS - 1, self.rounds, out)
                return stream.download(out[-1:])

        result = measure("field", case, run, is_right, repeats)
        return replace(result, figures={"giga_per_s": length * threads / result.median_ms / 1e6})
