"""Recording spans, and what each waited for, while a program runs."""

import math
import threading
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from operator import index
from time import perf_counter
from typing import NamedTuple

from .span import Span, without_cycles
from .trace import Trace


@dataclass(frozen=True, slots=True)
class SpanHandle:
    """What the body of `Recorder.span` holds: the span's id, and its dependencies to add to."""

    id: int
    after: list[int | None]


class _Entry(NamedTuple):
    """A finished span, still on the recorder's clock."""

    handle: SpanHandle
    stage: str
    resource: str
    job: int | None
    wait: bool
    start_s: float
    end_s: float
    thread_order: tuple[int | None, ...] = ()


class Recorder:
    """Collects spans from any number of threads. Its clock is `time.perf_counter`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ids = count()
        self._entries: list[_Entry] = []
        self._thread = threading.local()

    @contextmanager
    def span(
        self,
        stage: str,
        resource: str,
        *,
        job: int | None = None,
        wait: bool = False,
        after: Iterable[int | None] = (),
    ) -> Generator[SpanHandle, None, None]:
        """Time the body of a `with` statement, whether or not it raises.

        `wait` says that the resource is blocked rather than working. The span depends on the ids in
        `after`, where `None` is ignored, and on the span that this thread closed before it. If
        others are nested in it, it depends on the last of those too.
        """
        job = None if job is None else index(job)
        handle = self._new_handle(after)
        previous = self.latest()
        start_s = perf_counter()
        try:
            yield handle
        finally:
            end_s = perf_counter()
            thread_order = (previous, self.latest())
            self._keep(_Entry(handle, stage, resource, job, wait, start_s, end_s, thread_order))
            self._thread.latest = handle.id

    def add(
        self,
        stage: str,
        resource: str,
        start_s: float,
        end_s: float,
        *,
        job: int | None = None,
        wait: bool = False,
        after: Iterable[int | None] = (),
    ) -> int:
        """Record a span that was timed elsewhere, in `perf_counter` seconds, and return its id.

        It did not run on this thread, so it depends on `after` alone and `latest` ignores it.
        """
        if not -math.inf < start_s <= end_s < math.inf:
            raise ValueError(f"span {stage!r} cannot run from {start_s} s to {end_s} s")
        job = None if job is None else index(job)
        handle = self._new_handle(after)
        self._keep(_Entry(handle, stage, resource, job, wait, float(start_s), float(end_s)))
        return handle.id

    def latest(self) -> int | None:
        """The id of the last span that this thread closed, for another thread to depend on."""
        return getattr(self._thread, "latest", None)

    def trace(self, *, title: str = "", device: str = "") -> Trace:
        """A snapshot of the finished spans. Open ones are left out, as are dependencies on them."""
        with self._lock:
            entries = list(self._entries)
        finished = {entry.handle.id for entry in entries}
        zero_s = min((entry.start_s for entry in entries), default=0.0)

        def to_span(entry: _Entry) -> Span:
            causes = (*entry.thread_order, *entry.handle.after)
            return Span(
                id=entry.handle.id,
                stage=str(entry.stage),
                resource=str(entry.resource),
                job=entry.job,
                wait=bool(entry.wait),
                start_ms=(entry.start_s - zero_s) * 1e3,
                end_ms=(entry.end_s - zero_s) * 1e3,
                after=tuple(sorted({int(cause) for cause in causes if cause in finished})),
            )

        spans = without_cycles([to_span(entry) for entry in entries])
        return Trace(spans, origin="measured", title=str(title), device=str(device))

    def _new_handle(self, after: Iterable[int | None]) -> SpanHandle:
        causes = list(after)
        with self._lock:
            return SpanHandle(next(self._ids), causes)

    def _keep(self, entry: _Entry) -> None:
        with self._lock:
            self._entries.append(entry)
