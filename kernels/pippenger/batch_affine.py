"""Add many pairs of points in affine coordinates.

An affine addition needs the slope of a line, a *rise* divided by a *run*. By Montgomery's trick,
all the additions in a thread's batch share one inversion. An addition then costs six products,
against ten in XYZZ coordinates, and the price is memory traffic. A first pass over the batch
multiplies the runs together and stores each prefix of that product. A second pass reads the batch
again, backwards, and writes the sums.

A *round* adds each pair of neighbours in a sorted list, which halves the list. Buckets are padded
to a multiple of 2^rounds, so no pair straddles two, and a round need not know where they begin.
"""

from typing import Any, NamedTuple

from ...curves.curve import Curve
from ...curves.formulas import Affine, add_along, add_without_slope, negate, slope_parts
from ...field.codegen.lowering import stored_bits, with_bits
from ...field.generic import top_bit
from ...field.quadratic import F
from ...runtime.device import Buffer, Stream
from ...runtime.kernel import device_function, kernel
from ...runtime.memory import U32, WARP, WORD, Array, load, prefetch, store
from ..config import MsmConfig
from ..entries.digits import NEGATED, NOTHING
from ..entries.sorting import Sorted
from . import vectorized

# Shorter batches need more inversions. Longer ones leave part of a GPU idle at the end of a launch,
# and outgrow a CPU's cache.
_LONG_BATCH = 140  # additions
_SHORT_BATCH = 4  # additions; shorter batches would add inversions and save next to no time
_LOOK_AHEAD = 8  # pairs

# Where `add_pairs` puts its sums.
_IN_ORDER, _INTERLEAVED, _IN_PLACE = 0, 1, 2


class _Batch(NamedTuple):
    """One thread's additions: pairs `first` to `end`, in steps of `stride`, of the `operands`."""

    lefts: Any
    rights: Any
    entries: Any
    operands: int
    level: int
    first: int
    end: int
    stride: int


@device_function
def signed(point: Affine[F], entry: int) -> Affine[F]:
    return negate(point) if entry & NEGATED else point


@device_function
def _entries_of(pair: int, batch: _Batch) -> tuple[int, int]:
    """Name a pair's operands. After the first round they are the last round's sums, in order."""
    a = b = NOTHING
    left = 2 * pair & WORD  # A negative pair wraps round to far beyond the last.
    if left < batch.operands:
        a = left if batch.level else batch.entries[left]
    if left | 1 < batch.operands:
        b = left | 1 if batch.level else batch.entries[left | 1]
    return a & WORD, b & WORD


@device_function
def _row_of(entry: int) -> int:
    """Return the row of an entry's point, or any row for NOTHING. A branch would delay the load."""
    return (0 if entry == NOTHING else entry) & NEGATED - 1


@device_function
def _operands(pair: tuple[int, int], batch: _Batch) -> tuple[Affine[Any], Affine[Any]]:
    """Load two entries' points. Each branch has a constant layout, so its offsets cost nothing."""
    a, b = _row_of(pair[0]), _row_of(pair[1])
    if batch.level:
        return load(batch.lefts, a, WARP), load(batch.rights, b, WARP)
    return batch.lefts[a], batch.rights[b]


@device_function
def _is_padding(entry: int, x: F) -> bool:
    """Padding that an earlier round has left is marked by the top bit of its x."""
    return (entry == NOTHING) | (stored_bits(x, top_bit(x), 1) == 1)


@device_function
def _may_be_special(xa: F, xb: F, run: F) -> bool:
    """Test cheaply for equal or opposite points, and for infinity, whose x is 0."""
    return run.may_be_zero() | xa.may_be_zero() | xb.may_be_zero()


@device_function
def _multiply_runs(batch: _Batch, prefixes: Array[F]) -> F:
    """The first pass: return the product of all the runs, and store that of the earlier ones."""
    j, stride = batch.first, batch.stride
    pair, following = _entries_of(j, batch), _entries_of(j + stride, batch)
    a, b = _operands(pair, batch)
    xa, xb, product = a.x, b.x, a.x.one()
    while j < batch.end:
        later = _entries_of(j + _LOOK_AHEAD * stride, batch)
        prefetch(batch.lefts, later[0] & ~NEGATED)
        prefetch(batch.rights, later[1] & ~NEGATED)
        run, has_slope = xb - xa, not (_is_padding(pair[0], xa) | _is_padding(pair[1], xb))
        if has_slope and _may_be_special(xa, xb, run):
            a, b = _operands(pair, batch)
            _, run = slope_parts(signed(a, pair[0]), signed(b, pair[1]))
            has_slope = not run.is_zero()
        pair, following = following, _entries_of(j + 2 * stride, batch)
        a, b = _operands(pair, batch)
        store(prefixes, j, WARP, product)
        if has_slope:
            product = product * run
        xa, xb, j = a.x, b.x, j + stride
    return product


@device_function
def _write_sums(
    batch: _Batch, prefixes: Array[F], inverse: F, output: int, sums: Array[Affine[F]]
) -> None:
    """The second pass, from the last pair to the first. `inverse` is that of all the runs."""
    first, stride = batch.first, batch.stride
    j = first + ((batch.end - 1 - first) & -stride)
    following, prefix = _entries_of(j, batch), load(prefixes, j, WARP)
    while j >= first:
        pair, following = following, _entries_of(j - stride, batch)
        a, b = _operands(pair, batch)
        # Without this branch, NVIDIA's assembler would put the loads after the product.
        inverse_run = inverse * prefix if pair[1] != NOTHING else prefix
        lacks_a, lacks_b = _is_padding(pair[0], a.x), _is_padding(pair[1], b.x)
        a, b = signed(a, pair[0]), signed(b, pair[1])
        run, has_slope = b.x - a.x, not (lacks_a | lacks_b)
        if has_slope and _may_be_special(a.x, b.x, run):
            rise, run = slope_parts(a, b)
            has_slope = not run.is_zero()
        else:
            rise = b.y - a.y
        if has_slope:
            # A warp waits for all its loads at once, so this one starts only after a and b are in.
            prefix = load(prefixes, max(j - stride, first), WARP)
            inverse = inverse * run
            total = add_along(a, b, rise * inverse_run)
        elif lacks_a & lacks_b:
            zero = run.zero()
            total = Affine(with_bits(zero, top_bit(zero), 1 if output == _INTERLEAVED else 0), zero)
        else:
            total = a if lacks_b else b if lacks_a else add_without_slope(a, b)
        if not has_slope:
            prefix = load(prefixes, max(j - stride, first), WARP)
        if output == _INTERLEAVED:
            store(sums, j, WARP, total)
        else:
            sums[pair[0] if output == _IN_PLACE else j] = total
        j -= stride


@kernel(grain=1)
def add_pairs(
    i: int,
    threads: int,
    stride: int,
    lefts: Array[Affine[F]],
    rights: Array[Affine[F]],
    entries: Array[U32],
    entry_count: Array[U32],
    level: int,
    output: int,
    prefixes: Array[F],
    sums: Array[Affine[F]],
) -> None:
    """Add the point of entry 2j in `lefts` to the point of entry 2j + 1 in `rights`, for each j.

    Each group of `stride` threads takes a stretch of pairs, and deals them out in turn. Both passes
    start their loads and then do a product that does not need them, which hides their latency.
    """
    count = (entry_count[0] + (1 << level) - 1) >> level & WORD
    pairs, member = (count + 1) >> 1, i & (stride - 1)
    length = max((pairs + threads - 1) // threads, _SHORT_BATCH)
    first = (i - member) * length + member
    end = min(first + length * stride, pairs)
    if first < end:
        batch = _Batch(lefts, rights, entries, count, level, first, end, stride)
        _write_sums(batch, prefixes, _multiply_runs(batch, prefixes).inverse(), output, sums)


@kernel(grain=65536, block=256)
def shrink_starts(i: int, starts: Array[U32], rounds: int) -> None:
    starts[i] = (starts[i] + (1 << rounds) - 1) >> rounds


def halved(count: int, rounds: int) -> int:
    """Return the room for what some rounds leave of `count` entries, in whole warps."""
    return -(-count // (WARP << rounds)) * WARP


def halve(
    stream: Stream, curve: Curve, bases: Buffer, work: Sorted, rounds: int, config: MsmConfig
) -> Buffer:
    """Return one sum for every 2^rounds entries."""
    if own := config.replacement("halve", curve):
        for level in range(rounds):
            _, bases = own(stream, curve, bases, work, level, config)
        return bases
    if vectorized.applies(stream.device, curve, config):
        sums = stream.empty((halved(len(work.entries), rounds), 2 * curve.words))
        return vectorized.halve(stream, curve, bases, work, rounds, sums)
    for level in range(rounds):
        sums = stream.empty((halved(len(work.entries), level + 1), 2 * curve.words))
        output = _IN_ORDER if level == rounds - 1 else _INTERLEAVED
        operands = bases, bases, work.entries, work.starts[-1:], level, output
        _launch(stream, curve, len(sums), operands, sums, config)
        bases = sums
        del operands
    return bases


def halve_buckets(
    stream: Stream, curve: Curve, bases: Buffer, work: Sorted, rounds: int, config: MsmConfig
) -> Buffer:
    """Run the stage `halve`. Return the sums, and make `work.starts` point into them."""
    with stream.stage("halve"):
        sums = halve(stream, curve, bases, work, rounds, config)
        shrink_starts(stream, len(work.starts), work.starts, rounds)
    return sums


def add_in_place(
    stream: Stream,
    curve: Curve,
    targets: Buffer,
    addends: Buffer,
    pairs: Buffer,
    entry_count: Buffer,
    config: MsmConfig,
) -> None:
    """Do `targets[a] += addends[b]` for each pair of indices (a, b). No a may occur twice.

    The device alone knows how many pairs there are: `entry_count[0]` is twice their number.
    """
    operands = targets, addends, pairs, entry_count, 0, _IN_PLACE
    _launch(stream, curve, len(pairs), operands, targets, config)


def _launch(
    stream: Stream, curve: Curve, pairs: int, operands: Any, sums: Buffer, config: MsmConfig
) -> None:
    """Queue `add_pairs` for up to so many pairs, with its arguments from `lefts` to `output`."""
    device, adder = stream.device, config.tune(add_pairs[curve.field])
    resident, stride = device.resident_threads(adder), WARP if device.is_cuda else 1
    threads = resident * max(pairs // (resident * _LONG_BATCH), 1)
    prefixes = stream.empty((halved(pairs, 0), curve.words))
    adder(stream, threads, threads, stride, *operands, prefixes, sums)
