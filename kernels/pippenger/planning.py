"""Choose an MSM's settings from its size, its device and the memory that it may take."""

import bisect
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...curves import multiples
from ...curves.curve import Curve
from ...field import splitting
from ...runtime import Device, OutOfMemoryError
from ...runtime.device import Data
from ..config import MsmConfig
from ..entries import glv, partition
from ..entries.sorting import padded_length
from ..pieces import pieces_for
from ..windows import WIDEST, Windows
from . import vectorized
from .accumulation import share_count
from .batch_affine import halved

_MOST_ENTRIES = 2**31 - 1  # the top bit of an entry is its sign
_SLACK = 2**16  # bytes, for the small arrays
_COUNTER_BYTES = 9  # for each bucket: its start, a cursor, and a share of the prefix sums
_MOST_TERMS = 320  # that `reduce` leaves of one sum
_OVERLAP_FROM = 2**18  # points; a shorter upload is not worth another chunk
_PARTITION_FROM = 2**23  # digits
_RESIDENT = 50_000  # threads of the accumulation that a large GPU runs at once
_REPLAYED_UP_TO = 2**22  # digits
_ALL_AFFINE_FROM = 2**22  # digits; it never wins below this, so it is not tried
_FITTED_WORDS = 12  # in an element of the Fp for which the costs below hold


@dataclass(frozen=True)
class _Costs:
    """What each unit of work costs, in XYZZ mixed additions."""

    digit: float  # cutting and sorting one digit
    image: float  # one image of a point under the endomorphism
    affine_addition: float  # one addition in a round of halving
    addition_in_place: float  # one addition in a tree, or in the affine steps of the fold
    round: float  # a round, a tree's level or an affine step, whatever its length
    bucket: float  # folding one bucket in XYZZ coordinates
    step: float  # one step of the fold, whatever its length
    bit: float  # one bit of a scalar in `combine`
    chunk: float  # a chunk, whatever its length
    waiting: float = 0  # how much dearer affine additions get in a shorter Fp, as an exponent

    def for_words(self, words: int) -> "_Costs":
        """Adjust to another length of Fp.

        A product's time goes with the square of the length. Work without products takes as long as
        before, and an affine addition that waits for memory gains less than its products do.
        """
        shorter = _FITTED_WORDS / words
        waiting = shorter**self.waiting
        return replace(
            self,
            digit=self.digit * shorter**2,
            image=self.image * shorter**2,
            chunk=self.chunk * shorter**2,
            affine_addition=self.affine_addition * waiting,
            addition_in_place=self.addition_in_place * waiting,
        )


# By group and by whether the device is a GPU. The GPU's are fitted to an H100's times.
_COSTS = {
    ("G1", True): _Costs(0.07, 0.45, 0.65, 0.84, 4.9e5, 4.4, 4.4e4, 2.1e3, 1.3e6, 1.3),
    ("G2", True): _Costs(0.025, 0.2, 0.58, 0.71, 1.2e5, 2.4, 2e4, 3e3, 3.5e5),
    ("G1", False): _Costs(0.03, 0.25, 0.7, 0.8, 500, 2.8, 20, 2, 1e3),
    ("G2", False): _Costs(0.01, 0.25, 0.65, 0.75, 200, 2.8, 10, 2, 5e2),
}
_VECTORIZED_COSTS = {
    "G1": _Costs(0.05, 0.25, 0.23, 0.8, 100, 0.3, 20, 2, 1e3),
    "G2": _Costs(0.015, 0.25, 0.22, 0.75, 50, 0.3, 10, 2, 5e2),
}


@dataclass(frozen=True)
class Task:
    """`sums` sums over the same `count` points.

    `uploads` is the bytes for each point that must first come from the host.
    """

    curve: Curve
    count: int
    device: Device
    config: MsmConfig
    uploads: int
    sums: int = 1

    @functools.cached_property
    def replaced(self) -> set[str]:
        """The names of what the config's pieces replace in this group."""
        return set(pieces_for(self.curve.field, self.config.pieces))

    @functools.cached_property
    def costs(self) -> _Costs:
        kind, words = self.curve.kind, self.curve.words // self.curve.field.degree
        costs = _VECTORIZED_COSTS[kind] if self.is_vectorized else _COSTS[kind, self.device.is_cuda]
        return costs.for_words(words)

    @functools.cached_property
    def is_vectorized(self) -> bool:
        return vectorized.applies(self.device, self.curve, self.config)

    @property
    def overlaps(self) -> bool:
        """Whether it pays to cut the points into chunks, to work on one while the next uploads."""
        return bool(self.uploads) and self.count >= _OVERLAP_FROM and self.sums == 1


@dataclass(frozen=True)
class Plan:
    """How a task will run. Batch addition has no windows, and one bucket."""

    task: Task
    windows: Windows | None
    chunk: int
    all_affine: bool = False

    @functools.cached_property
    def buckets(self) -> int:
        return self.windows.buckets if self.windows else 1

    @functools.cached_property
    def chunks(self) -> list[slice]:
        """The rows of each chunk. A short first one starts the device while the rest uploads."""
        count, first = self.task.count, self.chunk
        if self.task.overlaps and not self.task.config.chunk:
            first = min(first, count // 8)
        starts = [0, *range(first, count, self.chunk)] if count else []
        return list(map(slice, starts, [*starts[1:], count]))

    def digits(self, points: int) -> int:
        return points * _digits_each(self.windows)

    def partitions(self, points: int) -> bool:
        """Tell whether a chunk is sorted in two passes through shared memory."""
        fits = self.windows is not None and self.windows.width <= partition.WIDEST
        return fits and self.task.device.is_cuda and self.digits(points) >= _PARTITION_FROM

    def rounds(self, points: int) -> int:
        """Return how often a chunk is halved by batch-affine addition."""
        return self._chunk_rounds if points == self.chunk else self._best_rounds(points)

    @functools.cached_property
    def affine_steps(self) -> int:
        """How many steps of the fold are batch-affine: those that are long enough to gain by it."""
        if not (self.all_affine and self.windows) or "reduce" in self.task.replaced:
            return 0
        return min(range(min(max(self.windows.width - 1, 1), 8)), key=self._fold_cost)

    @functools.cached_property
    def is_replayed(self) -> bool:
        """Whether the run is so short that it pays to queue all its launches with one call."""
        config, count = self.task.config, self.task.count
        is_plain = config.is_built_in and not config.scalar_bits
        is_short = 0 < self.digits(count) <= _REPLAYED_UP_TO and not self.rounds(count)
        return self.task.device.is_cuda and is_plain and is_short and len(self.chunks) == 1

    @functools.cached_property
    def memory(self) -> int:
        """The most bytes that the run holds on the device, beyond inputs that are there already."""
        task, windows, coordinate = self.task, self.windows, 4 * self.task.curve.words
        digits, rounds = self.digits(self.chunk), self.rounds(self.chunk)
        entries = padded_length(digits, self.buckets, 1 << rounds)
        # A digit takes a word, and either a word for its rank or two for the coarse pass's item.
        sorting = digits * (12 if self.partitions(self.chunk) else 8) if windows else 0
        is_whole = self.chunk >= task.count and not task.overlaps
        if is_whole and not (self.all_affine or self.is_replayed):
            sorting -= self.buckets * 4 * coordinate  # They are made only after the first sort.
        adding = self._adding_memory(entries, rounds)
        if windows and windows.parts > 1:
            adding += windows.parts * self.chunk * 2 * coordinate
        working = 4 * entries + max(sorting, adding) + 2 * self.chunk * task.uploads
        if self.is_replayed:  # It frees nothing before its end, and copies the scalars.
            working += min(sorting, adding) + 32 * task.sums * task.count
        kept = self.buckets * ((2 if self.all_affine else 4) * coordinate + _COUNTER_BYTES)
        kept += _MOST_TERMS * task.sums * 4 * coordinate + _SLACK
        if self.all_affine:
            working = max(working, self.buckets * (4 * coordinate + 4))
        if windows and windows.tables:
            kept += self.table_bytes
            working = max(working, 2 * min(task.count, multiples.CHUNK) * 4 * coordinate)
        return kept + working

    @property
    def table_bytes(self) -> int:
        copies = self.windows.count if self.windows and self.windows.tables else 0
        return copies * self.task.count * 8 * self.task.curve.words

    @property
    def cost(self) -> float:
        task, windows, costs = self.task, self.windows, self.task.costs
        each = self._accumulation_cost(self.chunk, self.rounds(self.chunk)) + costs.chunk
        each += costs.digit * self.digits(self.chunk) * self._sorting_penalty
        total = task.count / self.chunk * each
        if windows:
            bits = windows.width if windows.tables else sum(windows.widths)
            total += costs.image * task.count * (windows.parts - 1) + costs.bit * bits
            total += costs.step * windows.width + self._fold_cost(self.affine_steps)
        return total

    @property
    def _sorting_penalty(self) -> float:
        """A GPU sorts more slowly without partitions, or into very many buckets."""
        if not self.task.device.is_cuda:
            return 1
        excess = max(self.windows.width - 19, 0) if self.windows else 0
        return (1 if self.partitions(self.chunk) else 2) * (1 + 0.15 * excess)

    @functools.cached_property
    def _chunk_rounds(self) -> int:
        return self._best_rounds(self.chunk)

    def _best_rounds(self, points: int) -> int:
        config = self.task.config
        if ("accumulate" if self.windows else "batch_add") in self.task.replaced:
            return 0
        if config.rounds or config.accumulation == "xyzz":
            return config.rounds or 0
        options = range(1 if config.accumulation or self.all_affine else 0, 6)
        return min(options, key=lambda rounds: self._accumulation_cost(points, rounds))

    def _accumulation_cost(self, points: int, rounds: int) -> float:
        digits, costs = self.digits(points), self.task.costs
        entries = (digits + padded_length(digits, self.buckets, 1 << rounds)) / 2
        left = entries / 2**rounds
        halving = (entries - left) * costs.affine_addition + rounds * costs.round
        if not self.all_affine:
            sharers = min(left / 4, _RESIDENT) / self.buckets  # threads whose sums must be merged
            return halving + left + costs.step * math.log2(1 + sharers)
        levels = math.log2(2 * left / self.buckets + 2)
        # Each bucket's first point needs no addition, but only the first chunk's can be copied.
        # Some buckets stay empty, and the copy is not quite free either.
        free = 0.7 * min(left, self.buckets) * points / max(self.task.count, 1)
        return halving + (left - free) * costs.addition_in_place + levels * costs.round

    def _fold_cost(self, affine_steps: int) -> float:
        costs, in_xyzz = self.task.costs, (affine_steps + 2) / 2 ** (affine_steps + 1)
        each = in_xyzz * costs.bucket + (1 - in_xyzz) * 2 * costs.addition_in_place
        return self.buckets * each + affine_steps * costs.round

    def _adding_memory(self, entries: int, rounds: int) -> int:
        task, coordinate = self.task, 4 * self.task.curve.words
        left = halved(entries, rounds) if rounds else entries
        if self.all_affine:
            # The trees list up to 1.5 pairs of 8 bytes for each point, and half need a prefix.
            finishing = max(left * (12 + coordinate // 2), self.buckets * (8 + coordinate))
        else:
            finishing = share_count(task.device, task.curve, left, task.config) * (
                4 * coordinate + 8
            )
        if not rounds:
            return finishing
        sums = 2 * left * coordinate
        if task.is_vectorized:
            halving = sums + vectorized.scratch_bytes(task.device, task.curve, entries, rounds)
        else:
            second = halved(entries, 2) if rounds > 1 else 0
            halving = max(3 * halved(entries, 1), 2 * halved(entries, 1) + 3 * second) * coordinate
        return max(halving, sums + finishing)


def upload_size(device: Device, data: Data) -> int:
    """Return the bytes of each row that must be copied to the device."""
    return 0 if device.holds(data) else math.prod(data.shape[1:]) * data.dtype.itemsize


def plan(task: Task, windowed: bool = True, held: int = 0) -> Plan:
    """Return the fastest plan that fits. `held` bytes of tables are on the device already."""
    best, limit = _best_plan(task, windowed, task.config.memory_limit), task.config.memory_limit
    if limit is None or task.device.is_cuda:
        room = task.device.room_for(best.memory - held) + held
        return best if best.memory <= room else _best_plan(task, windowed, room)
    return best


@functools.lru_cache(maxsize=256)
def _best_plan(task: Task, windowed: bool, limit: int | None) -> Plan:
    config = task.config
    plans = (
        list(_options(task, limit)) if windowed else [Plan(task, None, _longest_chunk(task, None))]
    )
    if limit is not None:
        if not (config.accumulation or config.rounds):  # XYZZ alone fits far longer chunks
            lean = replace(task, config=replace(config, accumulation="xyzz"))
            plans += [replace(option, task=lean) for option in plans if not option.all_affine]
        plans = _fitting(plans, limit)
    best = min(plans, key=lambda option: option.cost)
    if best.table_bytes // (8 * task.curve.words) > _MOST_ENTRIES:
        raise ValueError(f"tables of {best.digits(task.count):,} points are more than 2^31")
    return best


def _options(task: Task, limit: int | None) -> Iterator[Plan]:
    """Yield a plan for each choice of windows and of accumulation that the config allows."""
    config, cuts_whole_scalars = task.config, "digits" in task.replaced
    splits = [] if config.tables or cuts_whole_scalars else glv.part_counts(task.curve)
    whole = task.curve.family.r.bit_length()
    for parts in {None: [1, *splits], False: [1], True: splits}[config.glv]:
        promised = whole if cuts_whole_scalars else min((config.scalar_bits or whole) + 1, whole)
        bits = splitting.BITS // parts if parts > 1 else promised
        # The best width is near the logarithm of the number of points that a window adds up.
        near = (task.count * parts).bit_length() + 3 * config.tables
        widths = range(2 if limit else max(min(near, WIDEST) - 9, 2), min(near, WIDEST - 2) + 3)
        widths = [config.window] if config.window else widths
        choices = (Windows.at_most(w, bits, config.tables, parts, task.sums) for w in widths)
        for windows in dict.fromkeys(choices):
            option = Plan(task, windows, _longest_chunk(task, windows))
            if config.accumulation != "all-affine":
                yield option
            is_open = not (config.accumulation or config.rounds or "accumulate" in task.replaced)
            is_long = task.device.is_cuda and option.digits(task.count) >= _ALL_AFFINE_FROM
            if config.accumulation == "all-affine" or (is_open and is_long):
                yield replace(option, all_affine=True)


def _fitting(plans: list[Plan], limit: int) -> list[Plan]:
    """Shorten the plans' chunks to fit, cheapest first, until no other plan can be cheaper."""
    fitting: list[Plan] = []
    least = math.inf
    for whole in sorted(plans, key=lambda option: option.cost):
        if fitting and whole.cost >= min(option.cost for option in fitting):
            break
        shortened = _shortened(whole, limit)
        least = min(least, shortened.memory)
        if shortened.memory <= limit:
            fitting.append(shortened)
    if not fitting:
        raise OutOfMemoryError(
            f"this needs at least {least:,} bytes, but memory_limit or the free memory allows "
            f"only {limit:,}"
        )
    return fitting


def _digits_each(windows: Windows | None) -> int:
    return windows.count * windows.parts * windows.sums if windows else 1


def _longest_chunk(task: Task, windows: Windows | None) -> int:
    longest = max(_MOST_ENTRIES // _digits_each(windows) >> (task.config.rounds or 1), 1)
    if task.overlaps and task.uploads > 32:  # points take almost as long to upload as to add up
        longest = min(longest, -(-task.count // 4))
    even = _evened(task.count, longest)
    return min(task.config.chunk or even, even)


def _evened(count: int, longest: int) -> int:
    """Return the length of the chunks, if there are as few as can be and they are equal."""
    return -(-count // -(-count // longest)) if count else 1


def _shortened(whole: Plan, limit: int) -> Plan:
    """Return the plan with the longest chunks that fit, or with chunks of one point if none do."""
    if whole.memory <= limit:
        return whole
    lengths = range(1, whole.chunk + 1)
    fitting = bisect.bisect_right(lengths, limit, key=lambda n: replace(whole, chunk=n).memory)
    return replace(whole, chunk=max(fitting, 1))
