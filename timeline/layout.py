"""Where spans go in a plot: a lane for each resource, with as many rows as its overlaps need."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from .span import Span

Row = list[Span]


def lanes(spans: Sequence[Span]) -> dict[str, list[Row]]:
    """Each resource's rows, from spans in order of their start.

    Lanes go by name, since the thread that happens to start first differs from run to run.
    """
    by_resource = defaultdict(list)
    for span in spans:
        by_resource[span.resource].append(span)
    # An overlap too small to see, as between two aligned clocks, is not worth a row.
    tolerance_ms = 1e-4 * max((span.end_ms for span in spans), default=0.0)
    return {name: _pack(by_resource[name], tolerance_ms) for name in sorted(by_resource)}


def _pack(spans: Iterable[Span], tolerance_ms: float) -> list[Row]:
    """Put each span in the row where its job already is, or else in the first that is free."""
    rows: list[Row] = []
    for span in spans:
        free = [row for row in rows if row[-1].end_ms <= span.start_ms + tolerance_ms]
        if not free:
            rows.append([span])
            continue
        same_job = (row for row in free if row[-1].job == span.job)
        next(same_job, free[0]).append(span)
    return rows
