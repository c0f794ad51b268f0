"""Entry-by-entry arithmetic on vectors over Fr."""

from typing import SupportsIndex

from ...field.prime import S, ScalarField
from ...runtime.atomics import claim
from ...runtime.device import Buffer, Stream
from ...runtime.kernel import kernel
from ...runtime.memory import U32, Array


@kernel(grain=4096, block=256)
def multiply_entries(i: int, a: Array[S], b: Array[S], out: Array[S]) -> None:
    out[i] = a[i] * b[i]


@kernel(grain=16384, block=256)
def reduce_entries(i: int, values: Array[S], out: Array[S]) -> None:
    """Reduce any 256-bit value modulo r."""
    out[i] = values[i].reduced()


@kernel(grain=2048, block=256)
def plain_residuals(i: int, a: Array[S], b: Array[S], c: Array[S], out: Array[S]) -> None:
    """Write a b - c, converted from Montgomery form to the plain scalars that an MSM takes."""
    out[i] = (a[i] * b[i] - c[i]).from_montgomery()


@kernel(grain=4096, block=256)
def multiply_unreduced(i: int, a: Array[S], b: Array[S], out: Array[S]) -> None:
    """Do as `multiply_entries`, for factors that may hold any 256 bits."""
    out[i] = a[i].reduced() * b[i].reduced()


@kernel(grain=16384, block=256)
def flag_differences(i: int, a: Array[S], b: Array[S], count: Array[U32]) -> None:
    """Count the rows where a is not b."""
    if a[i] != b[i]:
        claim(count, 0)


def differences(stream: Stream, field: type, a: Buffer, b: Buffer) -> int:
    """Wait for the stream, and return the number of rows where a is not b."""
    assert len(a) == len(b)
    flag_differences[field](stream, len(a), a, b, count := stream.zeros(1))
    return int(stream.download(count)[0])


@kernel(grain=4096, block=256)
def weigh_entries(i: int, a: Array[S], b: Array[S], weights: Array[S], out: Array[S]) -> None:
    out[i] = a[i] * weights[0] + b[i] * weights[1]


def weighted_sum(
    stream: Stream, a: Buffer, x: ScalarField, b: Buffer | None = None, y: SupportsIndex = 0
) -> Buffer:
    """Overwrite `a` with x a + y b, or with x a if there is no `b`, and return it."""
    field = type(x)
    weights = stream.fetch(field.pack([x, field(y)]))
    weigh_entries[field](stream, len(a), a, a if b is None else b, weights, a)
    return a


def padded(stream: Stream, field: type, values: Buffer, size: int) -> Buffer:
    """Return a copy of the values, reduced modulo r and padded with zeros to `size` rows."""
    out = stream.empty((size, 8))
    reduce_entries[field](stream, len(values), values, out)
    stream.fill(out[len(values) :], 0)
    return out


@kernel(grain=512)
def multiply_by_bits(i: int, factors: Array[S], out: Array[S]) -> None:
    """Write factors[0], times factors[k + 1] for each bit k that is set in `i`."""
    product, bits, k = factors[0], i, 1
    while bits:
        if bits & 1:
            product = product * factors[k]
        bits, k = bits >> 1, k + 1
    out[i] = product


def powers(
    stream: Stream,
    base: ScalarField,
    count: int,
    bit_reversed: bool = False,
    scale: SupportsIndex = 1,
) -> Buffer:
    """Return scale * base^i in Montgomery form for each i under `count`, a power of two."""
    field, squares = type(base), [base ** (1 << k) for k in range(count.bit_length() - 1)]
    factors = field.pack([field(scale), *(reversed(squares) if bit_reversed else squares)])
    out = stream.empty((count, 8))
    multiply_by_bits[field](stream, count, stream.fetch(factors), out)
    return out
