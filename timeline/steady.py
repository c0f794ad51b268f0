"""The part of a run that an endless one would repeat, and the rate of jobs in it.

Counting completions between two moments is wrong by the difference in unfinished work at those
moments, and in a run of a dozen proofs that is large: eight GPUs finish together, and tails that
share a pool finish late at first and in a burst at the end. So the count is taken at the
bottleneck, over whole repeats of its pattern, and a job under way counts by the share done.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .critical_path import Segment
from .jobs import Job
from .span import Span

Times = NDArray[np.float64]

_FEWEST_JOBS = 4
_LONGEST_PATTERN = 64
_FALLING_BEHIND = 0.96


class Steady(NamedTuple):
    start_ms: float
    end_ms: float
    jobs_per_s: float


class _Visits(NamedTuple):
    """When each job began and ended its work on one kind of lane, such as "synthesizer N"."""

    entries: Times
    exits: Times

    @classmethod
    def of(cls, work: Collection[list[Span]]) -> Self:
        entries = [spans[0].start_ms for spans in work]
        exits = [max(span.end_ms for span in spans) for spans in work]
        return cls(np.array(entries, float), np.array(exits, float))

    def pile_up(self, window: Steady) -> bool:
        """Whether the lane was never empty in the window, and stays grew longer up to its end."""
        entries, exits = np.sort(self.entries), np.sort(self.exits)
        empty = np.clip([exits[:-1], entries[1:]], window.start_ms, window.end_ms)
        stays = (exits - entries)[exits <= window.end_ms]
        return bool((empty[1] <= empty[0]).all() and stays[-1] > 1.15 * stays[0])


def steady_state(jobs: Sequence[Job], path: Sequence[Segment], devices: Collection[str]) -> Steady:
    """Raises a `ValueError` if the run is all ramp-up and drain."""
    done = [job for job in jobs if job.done_ms is not None]
    if len(done) < _FEWEST_JOBS:
        raise ValueError(
            f"a steady state needs at least {_FEWEST_JOBS} finished jobs, "
            f"and this run has {len(done)}"
        )
    critical, *later = _candidates(done, path, devices)
    steady = _steady_at(critical)
    # A queue that grows slowly may not reach back to the critical path before the run is over.
    for visits in later:
        with suppress(ValueError):
            behind = _steady_at(visits)
            if behind.jobs_per_s < _FALLING_BEHIND * steady.jobs_per_s and visits.pile_up(behind):
                steady = behind
    return steady


def _candidates(
    jobs: Sequence[Job], path: Sequence[Segment], devices: Collection[str]
) -> list[_Visits]:
    """The kind of lane with most of the critical path, and the longest stay of those after it.

    If the path is mostly untracked the devices stand in, and failing those the jobs as a whole.
    """

    @cache
    def kind(lane: str) -> str | None:
        return None if lane in devices else re.sub(r"\d+", "", lane)

    stays: dict[str | None, dict[int, list[Span]]] = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        for span in job.work:
            stays[kind(span.resource)][job.number].append(span)
    kinds = {k: _Visits.of(work.values()) for k, work in stays.items() if len(work) == len(jobs)}

    critical = dict.fromkeys(kinds, 0.0)
    for span, start_ms, end_ms in path:
        if span and not span.wait and kind(span.resource) in critical:
            critical[kind(span.resource)] += end_ms - start_ms
    if kinds and 2 * sum(critical.values()) > sum(end - start for _, start, end in path):
        first = kinds[max(critical, key=critical.__getitem__)]
    else:
        first = kinds.get(None) or _Visits.of([job.work for job in jobs])
    later = [visits for visits in kinds.values() if visits.exits.sum() > first.exits.sum()]
    return [first, *sorted(later, key=lambda visits: (visits.exits - visits.entries).sum())[-1:]]


def _steady_at(visits: _Visits) -> Steady:
    entries, exits = visits
    times = np.unique([entries, exits])
    entered, left = (np.searchsorted(np.sort(t), times, side="right") for t in visits)
    inside = entered - left  # from each of the times until the next
    crowd = max(int(inside.max()), 1)

    ticks = _before_the_drain(np.sort(exits), entries.max(), times, inside)
    if window := _whole_patterns(ticks, np.sort(exits)):
        start_ms, end_ms = window
        count = _jobs_done(window, entries, exits, times, inside)
        # Exits that are only a batch's stragglers say nothing about the time between batches.
        if count >= max(1.5, 0.45 * crowd) and end_ms - start_ms > 1e-6:
            return Steady(start_ms, end_ms, 1e3 * count / (end_ms - start_ms))
    raise ValueError(
        f"{len(exits)} jobs, up to {crowd} at once, are all ramp-up and drain: "
        f"a steady state needs about {max(3 * crowd, len(exits) + 1)}"
    )


def _before_the_drain(exits: Times, last_entry: float, times: Times, inside: NDArray) -> Times:
    """The exits that further jobs could not have changed.

    Those are the ones up to the last job's entry, and the next if that job left no place empty.
    """
    count = int(np.searchsorted(exits, last_entry, side="right"))
    before_first_exit = inside[max(np.searchsorted(times, exits[0]) - 1, 0)]
    return exits[: count + int(inside[np.searchsorted(times, last_entry)] >= before_first_exit)]


def _whole_patterns(ticks: Times, exits: Times) -> tuple[float, float] | None:
    """The last ticks that make whole repeats of their pattern, less the first fifth if it can be.

    A pattern of p jobs fits if ticks p apart are always equally far apart. What it misses by is
    weighed against the length of the window that it allows.
    """
    steps = len(ticks) - 1
    if steps < 1 or ticks[0] == ticks[-1]:
        return None
    least_misfit = 0.02 * (ticks[-1] - ticks[0]) / steps
    choices = []
    for size in range(1, min(steps, _LONGEST_PATTERN) + 1):
        first = steps - size * max((steps - steps // 5) // size, 1)
        # A pattern that fills the window has only the exits after it to be compared with.
        seen = ticks[min(first, steps - size - 1) :] if size < steps else exits[: steps + 2]
        misfit = np.std(seen[size:] - seen[:-size]) + least_misfit
        if ticks[first] < ticks[-1]:
            choices.append((misfit / (ticks[-1] - ticks[first]), first))
    return (float(ticks[min(choices)[1]]), float(ticks[-1])) if choices else None


def _jobs_done(
    window: tuple[float, float], entries: Times, exits: Times, times: Times, inside: NDArray
) -> float:
    """The sum over jobs of the share of their work that fell in the window.

    Jobs slow each other down once there are more than the bottleneck has room for. A trace does
    not say how many that is, so we take the room under which all jobs did most nearly equal work.
    """

    def service(room: float) -> Times:
        """The work that a job present throughout would have had done by each of the times."""
        speed = room / np.maximum(inside[:-1], room)
        return np.concatenate([[0.0], np.cumsum(speed * np.diff(times))])

    def work(served: Times, starts: Times, ends: Times) -> Times:
        return served[np.searchsorted(times, ends)] - served[np.searchsorted(times, starts)]

    def unevenness(served: Times) -> float:
        totals = work(served, entries, exits)
        return round(float(np.abs(totals - np.median(totals)).sum() / (totals.sum() or 1)), 9)

    served = min(map(service, np.geomspace(max(inside.max(), 1), 1, 25)), key=unevenness)
    totals = work(served, entries, exits)
    within = work(served, np.clip(entries, *window), np.clip(exits, *window))
    instant = (window[0] < exits) & (exits <= window[1])
    return float(np.divide(within, totals, out=instant.astype(float), where=totals > 0).sum())
