"""Multi-scalar multiplication (MSM) by Pippenger's method.

Each scalar is cut into digits of a few bits, one for each *window*. A window has a *bucket* for
each value of a digit. The points are sorted by bucket and added into their buckets. The buckets are
then reduced to a few terms, which the host combines into the result.
"""

import functools
import operator
from collections.abc import Callable

from ...curves import Point, Points
from ...curves.curve import Curve
from ...curves.group import Group
from ...runtime import Device, get_device
from ...runtime.device import Buffer, Data, Stream
from ...timeline import Recorder
from ..config import MsmConfig, as_config
from ..entries import glv, partition, sorting
from ..entries.digits import cut, require_short
from ..entries.sorting import Sorted
from ..inputs import Scalars, as_scalars, require_one_each, scalar_field_of
from . import tables
from .accumulation import accumulate
from .affine_buckets import AffineBuckets
from .planning import Plan, Task, plan, upload_size
from .reduction import Terms, exponents_of, reduce, total_of
from .representation import empty_buckets


def msm(
    points: Points,
    scalars: Scalars,
    device: str | Device = "auto",
    *,
    config: MsmConfig | None = None,
    recorder: Recorder | None = None,
) -> Point:
    """Return the sum of scalars[i] * points[i], with the scalars taken modulo r.

    A `recorder` gets a span for each stage.
    """
    limbs = as_scalars(scalars, scalar_field_of(points))
    require_one_each(points, len(limbs), "scalars")
    with get_device(device).stream(recorder) as stream:
        return total_of(stream, queue_msm(stream, points, limbs, config))


def msm_memory(
    group: Group,
    count: int,
    device: str | Device = "auto",
    *,
    config: MsmConfig | None = None,
    resident: bool = True,
) -> int:
    """Return the most bytes that `msm` takes on the device for `count` points.

    Points and scalars that are `resident` are on the device already, and do not count.
    """
    if (count := operator.index(count)) < 0:
        raise ValueError(f"an MSM cannot have {count} points")
    device, config = get_device(device), as_config(config)
    streamed = 32 + (0 if config.tables else 8 * group.curve.words)
    uploads = streamed if device.is_cuda and not resident else 0
    return plan(Task(group.curve, count, device, config, uploads)).memory


def plan_msm(
    device: Device, points: Points, scalars: Data, config: MsmConfig, sums: int = 1
) -> Plan:
    config.check_pieces(points.curve, device, "msm")  # a plan may compile the pieces
    uploads = sums * upload_size(device, scalars)
    uploads += 0 if config.tables else upload_size(device, points.buffer)
    held = tables.bytes_held(points, device) if config.tables else 0
    return plan(Task(points.curve, len(points), device, config, uploads, sums), held=held)


def queue_msm(
    stream: Stream, points: Points, scalars: Data, config: MsmConfig | None = None
) -> Terms:
    """Queue every stage of an MSM but `combine`."""
    chosen = plan_msm(stream.device, points, scalars, as_config(config))
    return queue_plan(stream, chosen, points, scalars)


def queue_plan(stream: Stream, chosen: Plan, points: Points, scalars: Data) -> Terms:
    """Queue the stages as planned. A short MSM is replayed, unless its stages are being timed."""
    curve, device, windows = points.curve, stream.device, chosen.windows
    assert windows
    chosen.task.config.check_windows(curve, device, windows)
    bases = tables.tables_for(stream, points, windows) if windows.tables else points.buffer
    if stream.records_stages or not (chosen.is_replayed and device.holds(bases)):
        return _queue_stages(stream, chosen, bases, scalars)
    queue = functools.partial(_queue_terms, chosen, bases)
    terms = device.replay(stream, (chosen, bases.address), queue, scalars)
    return Terms(curve, terms, exponents_of(windows))


def _queue_terms(chosen: Plan, bases: Buffer, stream: Stream, scalars: Buffer) -> Buffer:
    return _queue_stages(stream, chosen, bases, scalars).points


def _queue_stages(stream: Stream, chosen: Plan, bases: Buffer, scalars: Data) -> Terms:
    """The chunks share the buckets, which are reduced once."""
    curve, config, windows = chosen.task.curve, chosen.task.config, chosen.windows
    assert windows
    # With tables, a chunk's entries reach past its rows of the first copy, into the other copies.
    chunks = [
        (bases[rows], scalars[rows] if windows.sums == 1 else scalars) for rows in chosen.chunks
    ]
    kind = AffineBuckets if chosen.all_affine else _XyzzBuckets
    buckets = kind(stream, curve, windows.buckets, config)
    stream.feed(chunks, functools.partial(_add_chunk, stream, chosen, buckets.add))
    with stream.stage("reduce"):
        built_in = functools.partial(reduce, steps_done=chosen.affine_steps)
        reducer = config.replacement("reduce", curve) or built_in
        terms = reducer(stream, curve, buckets.folded(chosen.affine_steps), windows, config)
    return terms._replace(doubling=tuple(p for p in config.pieces if p.replaces == "double"))


class _XyzzBuckets:
    """The counterpart of `AffineBuckets`, for the built-in accumulation or for a user's."""

    def __init__(self, stream: Stream, curve: Curve, count: int, config: MsmConfig) -> None:
        self._stream, self._curve, self._count, self._config = stream, curve, count, config
        self._made: Buffer | None = None

    @property
    def _buckets(self) -> Buffer:
        """They are made at their first use, so that a GPU has the sort to work on meanwhile."""
        if self._made is None:
            self._made = empty_buckets(self._stream, self._curve, self._count, self._config)
        return self._made

    def add(self, bases: Buffer, work: Sorted, rounds: int) -> None:
        adder = self._config.replacement("accumulate", self._curve) or accumulate
        adder(self._stream, self._curve, bases, work, self._buckets, rounds, self._config)

    def folded(self, steps: int) -> Buffer:
        assert not steps
        return self._buckets


def _add_chunk(
    stream: Stream,
    chosen: Plan,
    add: Callable[[Buffer, Sorted, int], None],
    bases: Buffer,
    scalars: Buffer,
) -> None:
    task, windows, rounds = chosen.task, chosen.windows, chosen.rounds(len(bases))
    assert windows
    own = functools.partial(task.config.replacement, curve=task.curve)
    sort = own("sort") or (partition.sort if chosen.partitions(len(bases)) else sorting.sort)
    with stream.stage("digits"):
        if task.config.scalar_bits:
            require_short(stream, task.curve.scalar_field, scalars, task.config.scalar_bits)
        digits = (own("digits") or cut)(stream, task.curve.scalar_field, scalars, windows)
    with stream.stage("sort"):
        work = sort(stream, digits, windows, task.count if windows.tables else 0, 1 << rounds)
    del digits
    if windows.parts > 1:
        with stream.stage("images"):
            bases = glv.with_images(stream, task.curve, bases, windows.parts)
    add(bases, work, rounds)
