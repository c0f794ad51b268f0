"""A finished run: its spans, where they came from, and the questions to ask of them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from . import trace_file
from .atomic import write_atomically
from .critical_path import critical_path
from .span import Origin, Span, check_spans

if TYPE_CHECKING:
    import pandas as pd


class Trace:
    """The spans of one run, in order of their start, on a clock that begins at 0.

    Get one from `Recorder.trace` or `Trace.load`. Each table is made afresh, so changing one
    leaves the trace as it was, and pandas is imported only when the first is asked for.
    """

    def __init__(
        self, spans: Iterable[Span], *, origin: Origin, title: str = "", device: str = ""
    ) -> None:
        ordered = sorted(spans, key=lambda span: (span.start_ms, span.id))
        if ordered and (zero_ms := ordered[0].start_ms):
            ordered = [
                replace(span, start_ms=span.start_ms - zero_ms, end_ms=span.end_ms - zero_ms)
                for span in ordered
            ]
        check_spans(ordered)
        self._spans = tuple(ordered)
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
        contents = trace_file.Contents(self._spans, self.origin, self.title, self.device)
        write_atomically(path, trace_file.encode(contents))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Trace:
        """Read a saved trace. A malformed or newer file raises a `ValueError` that says why."""
        data = Path(path).read_bytes()
        try:
            spans, origin, title, device = trace_file.decode(data)
            return cls(spans, origin=origin, title=title, device=device)
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None
