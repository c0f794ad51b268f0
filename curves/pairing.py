"""The optimal ate pairing of a BN curve (Vercauteren, eprint 2008/096), compiled for the CPU.

The pairing's values lie in Fp12 = Fp2[w] / (w^6 - xi). An element of Fp12 is a *row* of its six
coefficients, and the kernels keep their rows in one array. Raising a row to the power p^6, or
*conjugating* it, negates its odd coefficients.

Miller's loop multiplies the point Q of G2 by a constant, and multiplies together the lines of all
its additions, each evaluated at the point P of G1. The pairing is that product to the power
(p^12 - 1) / r, which is (p^6 + 1) / r times p^6 - 1. So two pairings are equal if the quotient of
their products, raised to the first factor, equals its own conjugate. That test needs no inversion.
"""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..field.codegen.lowering import stay_a_call
from ..field.families.family import Family
from ..field.fields import FIELDS
from ..field.quadratic import F, QuadraticField
from ..runtime import get_device
from ..runtime.kernel import Kernel, device_function
from ..runtime.memory import U8, Array
from .curve import frobenius_root
from .formulas import Affine, add_along, negate, slope_parts
from .points import Point

# The places of the rows in a kernel's array. The constants are xi, and then the five factors by
# which the power p multiplies the conjugates of the coefficients of w to w^5.
_CONSTANTS, _RESULT, _LINE, _SHIFTED, _TABLE = 0, 6, 12, 18, 30


@device_function
def _multiply(rows: Array[F], out: int, a: int, b: int) -> None:
    """Write the product of two rows to `out`, which may be b. The zeros in a cost nothing."""
    stay_a_call()
    for k in range(6):  # Coefficient k of b w^i is then at the place 6 + k - i.
        rows[_SHIFTED + k], rows[_SHIFTED + 6 + k] = rows[b + k] * rows[_CONSTANTS], rows[b + k]
    a = _SHIFTED + 6 if a == b else a
    for k in range(6):
        total = rows[a].zero()
        for i in range(6):
            if not rows[a + i].is_zero():
                total = total + rows[a + i] * rows[_SHIFTED + 6 + k - i]
        rows[out + k] = total


@device_function
def _add_on_line(rows: Array[F], t: Affine[F], q: Affine[F], p: Affine[F]) -> Affine[F]:
    """Return t + q, and multiply the result row by the value at p of the line through them.

    A point (x, y) of G2 stands for (x w^2, y w^3) on G1's curve, so the slope has a factor w.
    """
    stay_a_call()
    rise, run = slope_parts(t, q)
    slope = rise * run.inverse()
    rows[_LINE], rows[_LINE + 1], rows[_LINE + 3] = p.y, -(slope * p.x), slope * t.x - t.y
    _multiply(rows, _RESULT, _LINE, _RESULT)
    return add_along(t, q, slope)


def miller_loop(
    i: int, rows: Array[F], points: Array[Affine[F]], bits: Array[U8], count: int
) -> None:
    """Run the loop for the points P and Q. `bits` has the loop's length, without its top bit."""
    p, q = points[0], points[1]
    t = q
    for k in range(count):
        _multiply(rows, _RESULT, _RESULT, _RESULT)
        t = _add_on_line(rows, t, t, p)
        if bits[k]:
            t = _add_on_line(rows, t, q, p)
    for _ in range(2):  # A BN curve's loop ends by adding p Q and then -p^2 Q.
        q = Affine(q.x.conjugate() * rows[_CONSTANTS + 2], q.y.conjugate() * rows[_CONSTANTS + 3])
        t, q = _add_on_line(rows, t, q, p), negate(q)


def raise_product(
    i: int, rows: Array[F], factors: Array[F], count: int, digits: int, picks: Array[U8], steps: int
) -> None:
    """Raise the product f of `count` rows to an exponent that has so many `digits` in base p.

    Row j of the table is the product of f^(p^d) for the bits d that are set in j. Each of the
    `picks` names a row, and holds one bit of every digit. So the digits share their squarings.
    """
    for k in range(6):
        rows[_TABLE + k] = rows[_TABLE + 6 + k] = rows[_RESULT + k]
    for factor in range(count):
        for k in range(6):
            rows[_LINE + k] = factors[6 * factor + k]
        _multiply(rows, _TABLE + 6, _LINE, _TABLE + 6)
    for j in range(2, 1 << digits):
        row, lowest = _TABLE + 6 * j, j & -j
        if j == lowest:
            for k in range(6):
                conjugate = rows[row - 3 * j + k].conjugate()
                rows[row + k] = conjugate * rows[_CONSTANTS + k] if k else conjugate
        else:
            _multiply(rows, row, row - 6 * lowest, _TABLE + 6 * lowest)
    for k in range(steps):
        _multiply(rows, _RESULT, _RESULT, _RESULT)
        _multiply(rows, _RESULT, _TABLE + 6 * picks[k], _RESULT)


# Only some families use these, so they are not in the catalogue of kernels.
_MILLER_LOOP, _RAISE_PRODUCT = (Kernel(device_function(f)) for f in (miller_loop, raise_product))


@dataclass(frozen=True, eq=False)
class Pairing:
    """A product of pairings, which has `*` and `==`. It holds the row of each one's Miller loop."""

    field: type[QuadraticField]
    loops: NDArray[np.uint32]

    @classmethod
    def of(cls, in_g1: Point, in_g2: Point) -> Self:
        """Return the pairing of two points. The caller must have checked their subgroups."""
        field, length = in_g2.curve.field, in_g2.curve.family.miller_loop
        if in_g1.is_infinity or in_g2.is_infinity:
            return cls(field, field.pack([]))
        points = in_g2.curve.pack([Affine(*(field(c, 0) for c in in_g1.affine)), in_g2.affine])
        bits = np.array(list(f"{length:b}"[1:]), np.uint8)
        return cls(field, _run(_MILLER_LOOP[field], 0, points, bits, len(bits)))

    def __mul__(self, other: Self) -> Self:
        return type(self)(self.field, np.concatenate([self.loops, other.loops]))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pairing):
            return NotImplemented
        # The final exponentiation turns a conjugate into an inverse.
        signed = [-c if k % 2 else c for k, c in enumerate(self.field.unpack(other.loops))]
        quotient = self * type(self)(self.field, self.field.pack(signed))
        # This extra power is prime to r, and makes the exponent's digits a quarter shorter.
        family = self.field.family
        p, exponent = family.p, (family.p**6 + 1) // family.r * family.pairing_power
        power = quotient._raised(*(exponent // p**k % p for k in range(6)))
        return all(coefficient.is_zero() for coefficient in power[1::2])

    def coefficients(self, power: int = 1) -> list[QuadraticField]:
        """Return the row of the pairing's value, raised to a power."""
        return self._raised((self.field.family.p**12 - 1) // self.field.family.r * power)

    def _raised(self, *digits: int) -> list[QuadraticField]:
        picks, loops = _picks(digits), self.loops
        arguments = loops, len(loops) // 6, len(digits), picks, len(picks)
        return self.field.unpack(_run(_RAISE_PRODUCT[self.field], 1 << len(digits), *arguments))


@functools.cache
def _picks(digits: tuple[int, ...]) -> NDArray[np.uint8]:
    places = reversed(range(max(digits).bit_length()))
    return np.array([sum((x >> k & 1) << d for d, x in enumerate(digits)) for k in places], "u1")


@functools.cache
def _first_rows(family: Family) -> NDArray[np.uint32]:
    """Return the constants, and the first coefficient of a result that starts as 1."""
    field, root = FIELDS[family].Fp2, frobenius_root(family)
    return field.pack([field(*family.xi), *(root**k for k in range(1, 6)), field.one()])


def _run(kernel: Any, table_rows: int, *arguments: NDArray[Any] | int) -> NDArray[np.uint32]:
    """Run a kernel once on a new array of rows, and return its result row."""
    first = _first_rows(kernel.binding.family)
    rows = np.zeros((_TABLE + 6 * table_rows, first.shape[1]), np.uint32)
    rows[: len(first)] = first
    with get_device("cpu").stream() as stream:
        given = (x if isinstance(x, int) else stream.fetch(x) for x in (rows, *arguments))
        kernel(stream, 1, *given)
    return rows[_RESULT:_LINE]
