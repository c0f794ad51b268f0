"""A finished run: its spans, where they came from, and the questions to ask of them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from . import trace_file
from .atomic import write_atomically
from .critical_path import critical_path
from .span import Hold, Origin, Settings, Span, check_holds, check_spans

if TYPE_CHECKING:
    import pandas as pd

_Timed = TypeVar("_Timed", Span, Hold)


class Trace:
    """The spans of one run, in order of their start, on a clock that begins at 0.

    Get one from `Recorder.trace` or `Trace.load`. Each table is made afresh, so changing one
    leaves the trace as it was, and pandas is imported only when the first is asked for.
    """

    def __init__(
        self,
        spans: Iterable[Span],
        *,
        origin: Origin,
        title: str = "",
        device: str = "",
        holds: Iterable[Hold] = (),
        settings: Settings | None = None,
    ) -> None:
        ordered = sorted(spans, key=lambda span: (span.start_ms, span.id))
        zero_ms = ordered[0].start_ms if ordered else 0.0
        self._spans = _shifted(ordered, zero_ms)
        self._holds = _shifted(sorted(holds, key=lambda hold: hold.start_ms), zero_ms)
        check_spans(self._spans)
        check_holds(self._holds)
        self.settings: Settings = dict(settings or {})
        self.origin: Origin = origin
        self.title = title
        self.device = device

    def __repr__(self) -> str:
        size = f"{len(self._spans)} spans, {self.duration_ms:.1f} ms"
        return f"<Trace {self.title!r}: {size}, {self.origin}>"

    @property
    def duration_ms(self) -> float:
        """From the start of the first span to the end of the last."""
        return max((span.end_ms for span in self._spans), default=0.0)

    @property
    def spans(self) -> pd.DataFrame:
        """A row a span: id, stage, resource, job, wait, start_ms, end_ms, after."""
        from .tables import span_table

        return span_table(self._spans)

    def critical_path(self) -> pd.DataFrame:
        """The consecutive segments that decided the run's length, and add up to it.

        Columns: id (of the span), stage, resource, job, wait, start_ms, end_ms, duration_ms. Time
        that no span accounts for has the stage "(untracked)" and no id.
        """
        from .tables import path_table

        return path_table(critical_path(self._spans))

    def stage_times(self) -> pd.DataFrame:
        """A row for each stage on each resource, in order of first appearance.

        Columns: stage, resource, count, median_ms, total_ms and critical_ms, which is the part of
        the total that lies on the critical path.
        """
        from .tables import stage_table

        return stage_table(self._spans, critical_path(self._spans))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trace as JSON. A failure leaves an earlier file at `path` whole."""
        contents = trace_file.Contents(
            self._spans, self._holds, self.origin, self.title, self.device, self.settings
        )
        write_atomically(path, trace_file.encode(contents))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Trace:
        """Read a saved trace. A malformed or newer file raises a `ValueError` that says why."""
        data = Path(path).read_bytes()
        try:
            return cls(**trace_file.decode(data)._asdict())
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None


def _shifted(items: list[_Timed], zero_ms: float) -> tuple[_Timed, ...]:
    if not zero_ms:
        return tuple(items)
    return tuple(
        replace(item, start_ms=item.start_ms - zero_ms, end_ms=item.end_ms - zero_ms)
        for item in items
    )
