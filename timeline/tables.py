"""Spans and what follows from them, as DataFrames."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

import pandas as pd

from .critical_path import Segment
from .span import Span

UNTRACKED = "(untracked)"

# Stated rather than inferred, so that an empty table or a missing job changes no column's type.
_LABELS = {"stage": str, "resource": str, "job": "Int64", "wait": bool}
_TIMES = {"start_ms": float, "end_ms": float}
_SPAN_COLUMNS = {"id": "int64", **_LABELS, **_TIMES, "after": object}
_PATH_COLUMNS = {"id": "Int64", **_LABELS, **_TIMES, "duration_ms": float}
_STAGE_COLUMNS = {
    "stage": str,
    "resource": str,
    "count": "int64",
    "median_ms": float,
    "total_ms": float,
    "critical_ms": float,
}


def span_table(spans: Sequence[Span]) -> pd.DataFrame:
    rows = ([getattr(span, column) for column in _SPAN_COLUMNS] for span in spans)
    return _table(rows, _SPAN_COLUMNS)


def path_table(path: Sequence[Segment]) -> pd.DataFrame:
    def labels(span: Span | None) -> tuple[Any, ...]:
        if span is None:
            return None, UNTRACKED, "", None, False
        return span.id, span.stage, span.resource, span.job, span.wait

    rows = ((*labels(span), start, end, end - start) for span, start, end in path)
    return _table(rows, _PATH_COLUMNS)


def stage_table(spans: Sequence[Span], path: Sequence[Segment]) -> pd.DataFrame:
    durations: dict[tuple[str, str], list[float]] = defaultdict(list)
    for span in spans:
        durations[span.stage, span.resource].append(span.end_ms - span.start_ms)
    critical: dict[tuple[str, str], float] = defaultdict(float)
    for span, start_ms, end_ms in path:
        if span:
            critical[span.stage, span.resource] += end_ms - start_ms
    rows = (
        (*key, len(times), median(times), sum(times), critical[key])
        for key, times in durations.items()
    )
    return _table(rows, _STAGE_COLUMNS)


def _table(rows: Iterable[Sequence[Any]], columns: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=pd.Index(list(columns)), dtype=object).astype(columns)
