"""Counting what a formula costs, by running it on field elements that keep a tally."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any, Self

from ..curves import formulas
from ..curves.formulas import Affine, Xyzz
from ..curves.group import Group
from ..field import Fp, Fp2, limbs
from ..field.lowering import record
from ..field.prime import PrimeField
from ..field.quadratic import sum_of_products


@functools.cache
def word_products(field: type[PrimeField], products: int = 1, squaring: bool = False) -> int:
    """The 32 x 32 bit multiplications in a GPU's square, product, or sum of products."""
    algorithm, arity = (limbs.square, 1) if squaring else (limbs.multiply, 2 * products)
    program = record(algorithm, (field.modulus,), arity, field.modulus.size, 32)
    return sum(step.operation == "high" for step in program.instructions)


class _Counted(Fp):
    """An element of Fp whose products are charged to its class's tally."""

    __slots__ = ()
    tally: Counter[str]

    def __mul__(self, other: Any) -> Self:
        return _counted_sum(self, other)

    def square(self) -> Self:
        self.tally.update(squarings=1, word_products=word_products(Fp, squaring=True))
        return type(self)(self.value**2)


@sum_of_products.register(_Counted)
def _counted_sum(*factors: Any) -> Any:
    products = len(factors) // 2
    factors[0].tally.update(multiplications=products, word_products=word_products(Fp, products))
    pairs = zip(factors[::2], factors[1::2], strict=True)
    return type(factors[0])(sum(a.value * b.value for a, b in pairs))


def _batch_affine_addition(a: Affine[Any], b: Affine[Any]) -> Affine[Any]:
    """Its share of Montgomery's trick is three products. The one inversion is not counted."""
    rise, run = formulas.slope_parts(a, b)
    return formulas.add_along(a, b, rise * (run * run * run * run))


FORMULAS: dict[str, tuple[Callable[..., Any], tuple[type, ...]]] = {
    "double": (formulas.double, (Xyzz,)),
    "add": (formulas.add, (Xyzz, Xyzz)),
    "add_affine": (formulas.add_affine, (Xyzz, Affine)),
    "batch_affine": (_batch_affine_addition, (Affine, Affine)),
}


@functools.cache
def formula_cost(group: Group, formula: str) -> dict[str, float]:
    """Multiplications and squarings in Fp, word products, and those in units of one Fp product.

    The formulas are "double", "add", "add_affine" and "batch_affine".
    """
    if formula not in FORMULAS:
        raise ValueError(f"unknown formula {formula!r}: use {', '.join(FORMULAS)}")
    function, kinds = FORMULAS[formula]
    tally = Counter(multiplications=0, squarings=0, word_products=0)
    values = map(type("Counted", (_Counted,), {"tally": tally}), (k**k for k in range(2, 99)))

    def element() -> Any:
        return next(values) if group.curve.field is Fp else Fp2(next(values), next(values))

    function(*(kind(*(element() for _ in kind._fields)) for kind in kinds))
    return dict(tally) | {"fp_products": tally["word_products"] / word_products(Fp)}
