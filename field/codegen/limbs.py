"""Modular arithmetic as limb algorithms, for any word size.

Unless a docstring says otherwise, operands and results lie in [0, modulus.bound). The bound is 2p
in Fp, and r in Fr.

A *column* is the position of a word in a long sum, as in multiplication on paper.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from .modulus import Modulus
from .program import Carry, Limbs, Program, Word


def add(modulus: Modulus, w: Program, a: Limbs, b: Limbs) -> Limbs:
    return _reduce_once(w, _add(w, a, b, "none"), modulus.bound)


def subtract(modulus: Modulus, w: Program, a: Limbs, b: Limbs) -> Limbs:
    difference, borrowed = _subtract(w, a, b)
    with w.only_if(borrowed):  # The dropped carry cancels the borrow.
        return _add(w, w.split(modulus.bound), difference, "drop")


def negate(modulus: Modulus, w: Program, a: Limbs) -> Limbs:
    with w.only_if(reduce(partial(w.logic, "or"), a)):
        return [w.sub(limb, a[k], k > 0) for k, limb in enumerate(w.split(modulus.bound))]


def canonical(modulus: Modulus, w: Program, a: Limbs) -> Limbs:
    """Reduce a from [0, 2p) to [0, p)."""
    return _reduce_once(w, a, modulus.prime)


def reduced(modulus: Modulus, limit: int, w: Program, a: Limbs) -> Limbs:
    """Reduce a from [0, limit) to [0, p), by long division."""
    for bit in reversed(range(((limit - 1) // modulus.prime).bit_length())):
        a = _reduce_once(w, a, modulus.prime << bit)
    return a


def exceeds(limit: int, w: Program, a: Limbs) -> Limbs:
    """Return one word, which is nonzero if a > limit. The limbs of a may spell any number."""
    return [_subtract(w, w.split(limit), a)[1]]


def rounded_high(w: Program, a: Limbs, b: Limbs) -> Limbs:
    """Return a b / radix, rounded to the nearest integer. There is no modulus here."""
    total: list[Word] = [*w.split(1 << w.bits * w.limbs - 1), *w.split(0)]
    for i, factor in enumerate(b):
        for k, limb in enumerate(a):
            total[i + k] = w.low(limb, factor, total[i + k], k > 0)
        total[i + w.limbs] = w.add(0, 0, True, "none")
        for k, limb in enumerate(a):
            carry_out: Carry = "keep" if k < w.limbs - 1 else "none"
            total[i + k + 1] = w.high(limb, factor, total[i + k + 1], k > 0, carry_out)
    return total[w.limbs :]


def multiply(modulus: Modulus, w: Program, *factors: Limbs) -> Limbs:
    """Return (a b + c d + ...) / radix. The Montgomery products share one reduction."""
    pairs = list(zip(factors[::2], factors[1::2], strict=True))
    rows = [[_Row(0, a, b[i]) for a, b in pairs] for i in range(w.limbs)]
    return finish(modulus, len(pairs), w, _reduce_rows(modulus, len(pairs), w, rows))


def square(modulus: Modulus, w: Program, a: Limbs) -> Limbs:
    """Return a a / radix. Each product of two different limbs is taken once, with one doubled."""
    if not modulus.is_lazy:
        return multiply(modulus, w, a, a)  # With 2a as a factor, the total would overflow.
    shifted = [w.logic("shl", limb, 1) for limb in a]
    spilled = [0, *(w.logic("shr", limb, w.bits - 1) for limb in a[:-1])]
    doubled = [w.logic("or", *parts) for parts in zip(shifted, spilled, strict=True)]
    rows = [
        [_Row(i, [a[i], *shifted[i + 1 : i + 2], *doubled[i + 2 :]], a[i])] for i in range(w.limbs)
    ]
    return _reduce_rows(modulus, 2, w, rows)


def finish(modulus: Modulus, products: int, w: Program, total: Limbs) -> Limbs:
    """Bring a reduced sum of `products` products under the bound, if it can be over the bound."""
    if products > modulus.most_products:
        raise ValueError(f"a sum of {products} products would overflow the running total")
    largest = products * modulus.bound**2 // modulus.radix + modulus.prime
    largest += modulus.prime >> w.bits - 1  # The folded columns add less than this.
    return total if largest < modulus.bound else _reduce_once(w, total, modulus.bound)


def _add(w: Program, a: Limbs, b: Limbs, last: Carry) -> Limbs:
    return [w.add(a[k], b[k], k > 0, "keep" if k < len(a) - 1 else last) for k in range(len(a))]


def _subtract(w: Program, a: Limbs, b: Limbs) -> tuple[Limbs, Word]:
    """Return a - b modulo the radix, and a word that is all ones if b > a and 0 otherwise."""
    difference = [w.sub(a[k], b[k], k > 0) for k in range(len(a))]
    return difference, w.sub(0, 0, True, "drop")


def _reduce_once(w: Program, a: Limbs, limit: int) -> Limbs:
    difference, borrowed = _subtract(w, a, w.split(limit))
    return [w.select(borrowed, *choice) for choice in zip(a, difference, strict=True)]


class _Row(NamedTuple):
    """The product `limbs * factor`, placed `shift` words above the next column to be reduced."""

    shift: int
    limbs: Limbs
    factor: Word


class _Total:
    """A long sum, held as two halves that add up to it.

    A GPU adds a whole 64-bit product to an aligned pair of registers in one instruction, carry
    included. Neighbouring products of a row overlap by one word, so they cannot both be aligned.
    One half therefore takes the products that start on even columns, and the other half the rest.
    """

    def __init__(self, w: Program) -> None:
        self.w = w
        self.halves: list[dict[int, Word]] = [defaultdict(int), defaultdict(int)]

    def add_products(
        self, column: int, limbs: Limbs, factor: Word, top: int, carry: bool = False
    ) -> None:
        """Add limbs[k] * factor at column + 2k, in one chain. The sum ends at column `top`."""
        w, half, other = self.w, self.halves[column % 2], self.halves[1 - column % 2]
        for limb in limbs:
            for add_part in self._product(limb, factor):
                half[column] = add_part(half[column], carry, "keep" if column < top else "none")
                column, carry = column + 1, True
        if limbs and column == top:  # In its own half, this carry would need a new pair.
            other[top] = w.add(other[top], 0, True, "none")

    def _product(self, limb: Word, factor: Word) -> list[Callable[[Word, bool, Carry], Word]]:
        """Return two functions, which add the low and the high word of the product.

        The lowest limbs of BLS12-381's r are 1 and all ones, whose products need no multiplier.
        """
        w = self.w
        if limb == 1:
            return [partial(w.add, factor), partial(w.add, 0)]
        if limb == w.mask:
            negated, less_one = w.sub(0, factor, False, "drop"), w.sub(factor, 1, False, "drop")
            return [partial(w.add, negated), partial(w.add, w.select(factor, less_one, 0))]
        return [partial(w.low, limb, factor), partial(w.high, limb, factor)]

    def merge(self, column: int) -> Word:
        """Add both halves of a column into the half whose pairs start there, and return the word.

        The carry of this addition stays in the flag.
        """
        own, other = self.halves[column % 2], self.halves[1 - column % 2]
        own[column] = self.w.add(own[column], other[column])
        return own[column]

    def words(self, columns: range) -> Limbs:
        even, odd = ([half[column] for column in columns] for half in self.halves)
        return _add(self.w, even, odd, "none")


def _reduce_rows(
    modulus: Modulus, operands: int, w: Program, rows: Sequence[Sequence[_Row]]
) -> Limbs:
    """Sum the rows and divide by the radix, by Montgomery's method, one word at a time.

    Step i adds its rows, and then adds the multiple of p that clears column i. The limbs of a
    step's rows add up to less than `operands` times the bound. The spare bits have room for that
    and p, so no carry leaves column i + limbs.

    With room for one more p, the next step can *fold* the column instead: it adds the column times
    1 / 2^bits modulo p, which needs no quotient (Yuval Domb's "logjumps"). The last two columns are
    never folded, since the result would grow by p.
    """
    total, prime = _Total(w), w.split(modulus.prime)
    negated_inverse, fold = modulus.negated_inverse(w.bits), pow(2, -w.bits, modulus.prime)
    has_room = operands * modulus.bound + 2 * modulus.prime < modulus.radix
    folded = range(w.limbs - 2 if has_room else 0)
    for i, step in enumerate(rows):
        top = i + w.limbs
        for shift, limbs, factor in step:
            for k in (0, 1) if len(limbs) % 2 else (1, 0):  # The half that holds `top` goes first.
                total.add_products(i + shift + k, limbs[k::2], factor, top)
        if i - 1 in folded:
            column = total.merge(i - 1)
            total.add_products(i, w.split(fold)[::2], column, top, carry=True)
            total.add_products(i + 1, w.split(fold)[1::2], column, top)
        if i in folded:
            continue
        column = total.merge(i)
        if negated_inverse == w.mask:
            # If this is written as a product, ptxas stops pairing the row's low and high words.
            quotient = w.sub(0, column, False, "drop")
        else:
            quotient = w.low(column, negated_inverse, carry_out="drop")
        total.add_products(i + 1, prime[1::2], quotient, top, carry=True)
        total.add_products(i, prime[::2], quotient, top)
    return total.words(range(w.limbs, 2 * w.limbs))
