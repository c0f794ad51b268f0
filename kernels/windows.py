"""How Pippenger's method cuts a scalar into signed digits, and where each digit's bucket is."""

import itertools
from dataclasses import dataclass
from typing import Self

BITS = 255
"""The smaller of k and r - k has 254 bits, and signed digits carry into one more."""

WIDEST = 24


@dataclass(frozen=True)
class Windows:
    """`count` windows that cover the bits: the lowest `wide` have `width`, the rest one less.

    Equal widths would leave a top window of a few bits, whose few buckets are then very full.
    A window of w bits has digits in (-2^(w-1), 2^(w-1)], and a bucket for each magnitude but 0.
    With `tables`, each window has its own shifted copy of the points, and all share their buckets.
    """

    count: int
    width: int
    wide: int
    tables: bool = False

    @classmethod
    def at_most(cls, width: int, tables: bool = False) -> Self:
        """The fewest windows of at most `width` bits."""
        count = -(-BITS // width)
        width = -(-BITS // count)
        return cls(count, width, BITS - count * (width - 1), tables)

    @property
    def widths(self) -> list[int]:
        return [self.width] * self.wide + [self.width - 1] * (self.count - self.wide)

    @property
    def firsts(self) -> list[int]:
        """Each window's first bucket, and then the end of the last, unless they share them."""
        return [0, *itertools.accumulate(1 << width - 1 for width in self.widths)]

    @property
    def with_buckets(self) -> "Windows":
        """The windows that have buckets to reduce."""
        return Windows(1, self.width, 1) if self.tables else self

    @property
    def buckets(self) -> int:
        return (self.with_buckets.count + self.with_buckets.wide) << self.width >> 2
