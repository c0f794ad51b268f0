"""The lock of a physical device."""

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator

from ..timeline import Recorder
from ..timeline.lanes import CALLER


class DeviceLock:
    """One holder at a time, and of those who wait the lowest job number first."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._arrivals = itertools.count()
        self._tickets: set[tuple[int, int]] = set()
        self._holder: tuple[int, int] | None = None
        self._released_by: tuple[Recorder, int | None] | None = None

    def locked(self) -> bool:
        return self._holder is not None

    def in_demand(self) -> bool:
        """Held or awaited. Between two holders it is not locked, but is no more to be had."""
        return bool(self._tickets)

    @contextlib.contextmanager
    def held(
        self, recorder: Recorder, job: int, lane: str | None, stage: str = "lock wait"
    ) -> Iterator[None]:
        """Record the wait as `stage`, who ended it, and the hold of the device with this `lane`."""
        ticket, taken_s = (job, next(self._arrivals)), None
        try:
            with recorder.span(stage, CALLER, job=job, wait=True) as wait, self._changed:
                self._tickets.add(ticket)
                self._changed.wait_for(lambda: not self._holder and ticket == min(self._tickets))
                self._holder = ticket
                if self._released_by and self._released_by[0] is recorder:
                    wait.after.append(self._released_by[1])
            taken_s = time.perf_counter()
            yield
        finally:
            with self._changed:
                self._tickets.discard(ticket)
                if self._holder is ticket:
                    self._holder, self._released_by = None, (recorder, recorder.latest())
                self._changed.notify_all()
                if lane is not None and taken_s is not None:
                    recorder.add_hold("lock", lane, taken_s, time.perf_counter(), job=job)
