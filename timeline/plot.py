"""The entry to plotting, which keeps matplotlib unimported until a plot is asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .trace import Trace

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_timelines(*traces: Trace) -> Figure:
    """Draw runs one above another on one time axis: a lane a resource, the critical path marked.

    The figure needs no display and pyplot does not hold it. Call its `savefig`, or make it the
    last value of a notebook cell.
    """
    if not traces or not all(isinstance(trace, Trace) for trace in traces):
        raise TypeError("plot_timelines takes one or more traces, as in plot_timelines(a, b)")
    from .gantt import draw

    return draw(traces)
