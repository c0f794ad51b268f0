"""Add sorted points into their buckets, in XYZZ coordinates.

Every thread takes an equal share of the entries, wherever the buckets begin and end, so no
distribution of scalars leaves threads idle. A thread that starts in the middle of a bucket adds
that part into a partial sum of its own. The partial sums are then merged as a tree.
"""

from collections.abc import Sequence

from ...curves.curve import Curve
from ...curves.formulas import Affine, Xyzz, add, add_affine, infinity
from ...field.quadratic import F
from ...runtime.device import Buffer, Device, Stream
from ...runtime.kernel import device_function, kernel
from ...runtime.memory import U32, Array, prefetch
from ..config import MsmConfig
from ..entries.digits import NEGATED
from ..entries.sorting import Sorted
from ..indexing import NO_OWNER, merged_slots
from . import teams
from .batch_affine import halve_buckets, signed
from .representation import room_for_sums

_SHORTEST_SHARE = 4  # entries; below this the merging costs more than the threads gain
_LONG_SHARE = 40  # entries; above this, more waves of threads even out the processors' speeds
_MOST_WAVES = 16


@device_function
def bucket_of(position: int, starts: Array[U32], low: int, high: int) -> int:
    """Find the bucket in [low, high) that holds an entry. The first is tried before the search."""
    if starts[low + 1] > position:
        return low
    while high - low > 1:
        middle = (low + high) >> 1
        if starts[middle] <= position:
            low = middle
        else:
            high = middle
    return low


@kernel(grain=1, preferred_registers=(128,))
def accumulate_shares(
    i: int,
    threads: int,
    points: Array[Affine[F]],
    entries: Array[U32],
    starts: Array[U32],
    rounds: int,
    count: int,
    buckets: Array[Xyzz[F]],
    partials: Array[Xyzz[F]],
    owners: Array[U32],
    ranks: Array[U32],
) -> None:
    """Add up thread i's share of the entries.

    Its partial sum is number `ranks[i]` of bucket `owners[i]`. Number 0 is the bucket itself.
    After some `rounds` of halving, `points` are the addends themselves, and `entries` is unused.
    """
    share = (starts[count] + threads - 1) // threads
    first, last = i * share, min((i + 1) * share, starts[count])
    owners[i] = NO_OWNER
    if first >= last:
        return
    bucket = bucket_of(first, starts, 0, count)
    if starts[bucket] == first:
        target, slot, total = buckets, bucket, buckets[bucket]
    else:
        target, slot, total = partials, i, infinity(points[0].x)
        owners[i], ranks[i] = bucket, i - starts[bucket] // share
    stop = starts[bucket + 1]
    for position in range(first, last):
        if position == stop:
            target[slot] = total
            bucket = bucket_of(position, starts, bucket + 1, count)
            target, slot, total, stop = buckets, bucket, buckets[bucket], starts[bucket + 1]
        if not rounds:
            prefetch(points, entries[min(position + 2, last - 1)] & ~NEGATED)
        entry = position if rounds else entries[position]
        total = add_affine(total, signed(points[entry & ~NEGATED], entry))
    target[slot] = total


@kernel(grain=64, block=64)
def merge_partials(
    i: int,
    stride: int,
    threads: int,
    buckets: Array[Xyzz[F]],
    partials: Array[Xyzz[F]],
    owners: Array[U32],
    ranks: Array[U32],
) -> None:
    is_bucket, slot, addend = merged_slots(i, stride, threads, owners, ranks)
    if addend:
        target = buckets if is_bucket else partials
        target[slot] = add(target[slot], partials[addend])


def share_count(device: Device, curve: Curve, addends: int, config: MsmConfig) -> int:
    resident = device.resident_threads(config.tune(accumulate_shares[curve.field]))
    waves = min(max(addends // (resident * _LONG_SHARE), 1), _MOST_WAVES)
    return min(resident * waves, -(-addends // _SHORTEST_SHARE))


def accumulate(
    stream: Stream,
    curve: Curve,
    bases: Buffer,
    work: Sorted,
    buckets: Buffer,
    rounds: int,
    config: MsmConfig,
) -> None:
    """Add the sorted points to `buckets`, which may hold the sums of earlier chunks.

    Their number is first halved `rounds` times by batch-affine addition, which overwrites `work`.
    """
    if rounds:
        bases = halve_buckets(stream, curve, bases, work, rounds, config)
    with stream.stage("accumulate"):
        threads = share_count(stream.device, curve, len(bases if rounds else work.entries), config)
        partials = (
            room_for_sums(stream, curve, threads, config),
            stream.empty(threads),
            stream.empty(threads),
        )
        shares = config.tune(accumulate_shares[curve.field])
        shares(stream, threads, threads, bases, *work, rounds, len(buckets), buckets, *partials)
        merge(stream, curve, buckets, partials, config)


def merge(
    stream: Stream, curve: Curve, buckets: Buffer, partials: Sequence[Buffer], config: MsmConfig
) -> None:
    """Add partial sums to their buckets. `partials` is the sums, their owners and their ranks."""
    merger, threads, stride = config.specialize(merge_partials[curve.field]), len(partials[0]), 1
    while stride < threads:
        count, arguments = -(-threads // stride), (stride, threads, buckets, *partials)
        if teams.applies(stream.device, curve, count, config):
            teams.launch(stream, curve, count, *arguments)
        else:
            merger(stream, count, *arguments)
        stride *= 2
