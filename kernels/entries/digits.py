"""The first stage of an MSM: cut scalars into signed digits.

A digit is stored as the number of its bucket, with a sign. The digits form a row for each window
and sum. A row has the digits of all the scalars' first parts, then those of their second parts.
"""

from numba.core import types

from ...field.codegen.lowering import stored_bits
from ...field.prime import S
from ...field.splitting import divide
from ...runtime.device import Buffer, Stream
from ...runtime.kernel import device_function, kernel
from ...runtime.memory import U32, WORD, Array, Pointer, local_array, view_like
from ..windows import Windows

NEGATED = 2**31
"""This bit of a digit or an entry says that the point is subtracted."""

NOTHING = 2**32 - 1
"""A digit of 0, or an entry that only pads a bucket."""

_WORDS = Pointer(types.uint32)


@device_function
def first_bucket(row: int, width: int, wide: int, sums: int, tables: int) -> int:
    """Return the first bucket of the set that a row of digits goes to."""
    return (2 * (row % sums) if tables else row + min(row, wide * sums)) << width >> 2


@device_function
def _smaller(scalar: S, sign: int) -> tuple[S, int]:
    """Return the smaller of k and r - k, and the sign, flipped if that is r - k."""
    return (-scalar, sign ^ NEGATED) if scalar.limbs_over_half() else (scalar, sign)


@kernel(grain=1024, block=256)
def cut_digits(
    i: int,
    scalars: Array[S],
    count: int,
    windows: int,
    width: int,
    wide: int,
    tables: int,
    parts: int,
    sums: int,
    digits: Array[U32],
) -> None:
    which, column = divmod(i, count)
    rest, rest_sign = _smaller(scalars[i].reduced(), 0)
    # The words lie in memory, where a GPU can index them, with a ninth that is 0.
    words = local_array(_WORDS, 36)
    words[8] = 0
    for part in range(parts):
        scalar, sign = rest, rest_sign
        if part < parts - 1:
            rest, is_negated, remainder = divide(rest, parts)
            rest_sign ^= NEGATED if is_negated else 0
            scalar, sign = _smaller(remainder, sign)
        view_like(scalars, words)[0] = scalar
        first_bit, carry, place = 0, 0, (which * parts + part) * count + column
        for narrow in range(2):  # The wide windows come first.
            bits = width - narrow
            size, end = 1 << bits & WORD, first_bit + bits * (windows - wide if narrow else wide)
            first = first_bucket(narrow * wide * sums + which, width, wide, sums, tables)
            while first_bit < end:  # A `for` loop would be unrolled, and take more registers.
                both = words[(first_bit >> 5) + 1] << 32 | words[first_bit >> 5]
                digit = (both >> (first_bit & 31) & size - 1) + carry & WORD
                carry = 1 if digit > size >> 1 else 0
                magnitude = (size - digit if carry else digit) & WORD
                bucket = first + magnitude - 1
                digits[place] = bucket | (sign ^ carry * NEGATED) if magnitude else NOTHING
                first_bit, place = first_bit + bits & WORD, place + sums * parts * count
                first += 0 if tables else sums * size >> 1


def cut(stream: Stream, field: type, scalars: Buffer, windows: Windows) -> Buffer:
    """Return the digits. `scalars` has the scalars of each sum, one sum after another."""
    count, parts, sums = len(scalars) // windows.sums, windows.parts, windows.sums
    digits = stream.empty((windows.count * sums, parts * count))
    layout = windows.count, windows.width, windows.wide, windows.tables, parts, sums
    cut_digits[field](stream, len(scalars), scalars, count, *layout, digits)
    return digits


@kernel(grain=4096, block=256)
def flag_long_scalars(i: int, scalars: Array[S], bits: int, flag: Array[U32]) -> None:
    scalar, _ = _smaller(scalars[i].reduced(), 0)
    for first in range(bits, 256, 32):
        if stored_bits(scalar, first, 32):
            flag[0] = 1


def require_short(stream: Stream, field: type, scalars: Buffer, bits: int) -> None:
    """Raise unless each scalar, or its negative, is under 2^bits. This waits for the stream."""
    flag = stream.zeros(1)
    flag_long_scalars[field](stream, len(scalars), scalars, bits, flag)
    if stream.download(flag)[0]:
        raise ValueError(f"a scalar has more than the {bits} bits that scalar_bits promises")
