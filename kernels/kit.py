"""All that a notebook cell needs to write its own product, formula or kernel."""

from ..curves.formulas import (
    Affine,
    Xyzz,
    add,
    add_affine,
    add_along,
    add_without_slope,
    double,
    infinity,
    lift,
    negate,
    slope_parts,
)
from ..field import Fp, Fp2, P, dot, limbs
from ..field.lowering import stored_bits
from ..field.multipliers import WORDS
from ..field.program import Limbs, Program
from ..runtime.atomics import fetch_add
from ..runtime.grid import local_like, shared_like
from .batch_affine import signed
from .contracts import stage
from .digits import NEGATED, NOTHING
from .pieces import formula, limb_product, loop_product

__all__ = [
    "MASK",
    "NEGATED",
    "NEGATED_INVERSE",
    "NOTHING",
    "P_WORDS",
    "WORDS",
    "Affine",
    "Fp2",
    "Xyzz",
    "add",
    "add_affine",
    "add_along",
    "add_without_slope",
    "built_in_product",
    "dot",
    "double",
    "fetch_add",
    "formula",
    "infinity",
    "lift",
    "limb_product",
    "local_like",
    "loop_product",
    "negate",
    "shared_like",
    "signed",
    "slope_parts",
    "stage",
    "stored_bits",
]

MASK = 2**32 - 1
P_WORDS = tuple(P >> 32 * k & MASK for k in range(WORDS))
NEGATED_INVERSE = Fp.modulus.negated_inverse(32)


def built_in_product(w: Program, a: Limbs, b: Limbs) -> Limbs:
    """The GPU's limb program, to build on or to compare with."""
    return limbs.multiply(Fp.modulus, w, a, b)
