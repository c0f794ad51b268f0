"""Limb algorithms for the product with a factor that is known in advance.

Montgomery's product spends nearly half of its multiplications on the reduction. A known factor can
be stored as several *copies*, each shifted further left and then reduced modulo the prime. The
other operand is cut into as many parts, and each part multiplies its own copy. The sum is then only
a little longer than the prime, so that few words remain to be reduced. For BLS12-381's Fr on a GPU,
four copies bring 112 wide multiplications down to 82.

The prime must be under half the radix, so that a value's top bit can serve as a sign.
"""

from collections import defaultdict
from collections.abc import Sequence

from . import limbs
from .modulus import Modulus
from .program import Limbs, Program, Word


def shifted_copies(modulus: Modulus, count: int, w: Program, factor: Limbs) -> Limbs:
    """Return `count` copies of a factor in Montgomery form, as `signed_product` takes them."""
    span = w.limbs // count
    shifts = [pow(2, w.bits * (span * (k + 1) + 1), modulus.prime) for k in range(count)]
    return [word for s in shifts for word in limbs.multiply(modulus, w, factor, w.split(s))]


def signed_product(modulus: Modulus, w: Program, a: Limbs, *copies: Limbs) -> Limbs:
    """Return a times the factor, in two's complement between -p and p. Any `a` is allowed.

    Each step of the reduction clears a column by subtracting a multiple q p. It does so by adding
    q (radix - p), and the multiples of the radix are all subtracted at the end.
    """
    span, total, quotients = w.limbs // len(copies), _Sum(w), []
    largest = [*[w.mask] * (w.limbs - 1), w.split(modulus.prime)[-1]]
    inverse = pow(modulus.prime, -1, 2**w.bits)
    # If q is the column itself, dropping the column subtracts q, so one more q is added.
    complement = w.split(modulus.radix - modulus.prime + (inverse == 1))
    for i in range(span + 1):
        for k, copy in enumerate(copies if i < span else ()):
            for j in (0, 1):
                total.add_products(i + j, copy[j::2], largest[j::2], a[span * k + i])
        column = total.merge(i) if i else total.halves[0][0]
        quotients.append(q := column if inverse == 1 else w.low(column, inverse, carry_out="drop"))
        total.add_products(i + 1, complement[1::2], complement[1::2], q, carry=i > 0)
        first = 2 * (inverse == 1)
        total.add_products(i + first, complement[first::2], complement[first::2], q)
    even, odd = ([half[span + 1 + k] for k in range(w.limbs)] for half in total.halves)
    result, kept = wrapping_add(w, even, odd), w.limbs - len(quotients)
    return [*result[:kept], *wrapping_subtract(w, result[kept:], quotients)]


def wrapping_add(w: Program, a: Limbs, b: Limbs) -> Limbs:
    return [w.add(x, y, k > 0) for k, (x, y) in enumerate(zip(a, b, strict=True))]


def wrapping_subtract(w: Program, a: Limbs, b: Limbs) -> Limbs:
    return [w.sub(x, y, k > 0) for k, (x, y) in enumerate(zip(a, b, strict=True))]


def add_constant(amount: int, w: Program, a: Limbs) -> Limbs:
    """Add `amount`, which may be negative, modulo the radix."""
    return wrapping_add(w, a, w.split(amount))


def add_if_top_bit(amount: int, w: Program, a: Limbs) -> Limbs:
    """Do as `add_constant` if the top bit of `a` is set, and return `a` otherwise."""
    with w.only_if(w.logic("and", a[-1], 1 << w.bits - 1)):
        return wrapping_add(w, w.split(amount), a)


class _Sum:
    """A long sum in two halves, as in `limbs`: word pairs on even columns, and on odd columns.

    Several rows are added at the same column here, so a carry can leave a row's last pair. An upper
    bound on each half tells how far the carry must be taken.
    """

    def __init__(self, w: Program) -> None:
        self.w, self.bounds = w, [0, 0]
        self.halves: list[dict[int, Word]] = [defaultdict(int), defaultdict(int)]

    def add_products(
        self, column: int, words: Limbs, largest: Sequence[int], factor: Word, carry: bool = False
    ) -> None:
        """Add words[k] * factor at column + 2k in one carry chain, given words[k] <= largest[k]."""
        w, parity = self.w, column % 2
        most = sum(limit * w.mask << 2 * k * w.bits for k, limit in enumerate(largest))
        self.bounds[parity] += most + carry << column * w.bits
        half, top = self.halves[parity], (self.bounds[parity].bit_length() - 1) // w.bits
        for k in range(top + 1 - column):
            word = words[k // 2] if k // 2 < len(words) else 0
            rest = half[column + k], carry or k > 0, "keep" if column + k < top else "none"
            if word in (0, 1):
                half[column + k] = w.add(factor if word and k % 2 == 0 else 0, *rest)
            else:
                half[column + k] = (w.high if k % 2 else w.low)(word, factor, *rest)

    def merge(self, column: int) -> Word:
        """Gather a column in the half where it starts a pair. This leaves a carry in the flag."""
        own, other = self.halves[column % 2], self.halves[1 - column % 2]
        own[column] = self.w.add(own[column], other[column])
        return own[column]
