"""Drawing traces as Gantt charts. The y axis counts rows, downwards."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import groupby
from math import ceil
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text

from .critical_path import Segment, critical_path
from .layout import Row, lanes
from .legend import Look, choose_looks
from .span import Span
from .trace import Trace

# From the top of a row: the job's bracket, the bar, and the critical path beneath it.
_JOB_LABEL_Y, _JOB_Y, _BAR_Y, _PATH_Y = 0.17, 0.29, 0.58, 0.86
_WORK_HEIGHT, _WAIT_HEIGHT = 0.44, 0.26
_WIDTH_INCHES, _ROW_INCHES, _PANEL_INCHES, _LEGEND_LINE_INCHES = 11.0, 0.52, 0.4, 0.2
_LEGEND_LINE_CHARACTERS, _SWATCH_CHARACTERS = 190, 8
_GREY = "#555555"
_PATH_STYLE: dict[str, Any] = {"color": "black", "linewidth": 2.2}
_UNTRACKED_STYLE: dict[str, Any] = {"color": "black", "linewidth": 1.4, "linestyle": ":"}

# Names are the user's text: a dollar sign in one starts no formula.
_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
}


class TimelineFigure(Figure):
    """A figure that a notebook can show although pyplot has never set up its display."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


class _FittedLabel(Text):
    """Text centred on an interval of time, drawn only at a size and zoom where it fits."""

    def __init__(self, text: str, start_ms: float, end_ms: float, y: float, **style: Any) -> None:
        middle_ms = (start_ms + end_ms) / 2
        super().__init__(middle_ms, y, _printable(text), ha="center", va="center", **style)
        self._ends = [(start_ms, y), (end_ms, y)]
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        (left, _), (right, _) = self.get_transform().transform(self._ends)
        if 1.1 * self.get_window_extent(renderer).width <= right - left:
            super().draw(renderer)


def draw(traces: Sequence[Trace]) -> Figure:
    looks = choose_looks(span for trace in traces for span in trace._spans)
    paths = [critical_path(trace._spans) for trace in traces]
    layouts = [lanes(trace._spans) for trace in traces]
    row_counts = [max(1, sum(map(len, layout.values()))) for layout in layouts]
    axis_ms = max(trace.duration_ms for trace in traces) or 1.0

    key = _key(looks.values(), paths, axis_ms)
    entry_width = _SWATCH_CHARACTERS + max(len(label) for label, _ in key)
    columns = max(1, _LEGEND_LINE_CHARACTERS // entry_width)
    height = (
        _ROW_INCHES * sum(row_counts)
        + _PANEL_INCHES * (len(traces) + 1)
        + _LEGEND_LINE_INCHES * ceil(len(key) / columns)
    )
    with mpl.rc_context(_SETTINGS):
        figure = TimelineFigure(figsize=(_WIDTH_INCHES, height), dpi=150, layout="constrained")
        panels = figure.subplots(len(traces), sharex=True, squeeze=False, height_ratios=row_counts)
        for axes, trace, layout, path in zip(panels.flat, traces, layouts, paths, strict=True):
            rows = [row for lane in layout.values() for row in lane]
            _draw_frame(axes, trace, layout)
            _draw_bars(axes, rows, looks, axis_ms)
            _draw_jobs(axes, rows, axis_ms)
            _draw_path(axes, rows, path)
        panels[-1, 0].set(xlim=(0, 1.005 * axis_ms), xlabel="time (ms)")
        _draw_legend(figure, key, columns)
    return figure


def _draw_frame(axes: Axes, trace: Trace, layout: dict[str, list[Row]]) -> None:
    top, middles = 0, []
    for number, rows in enumerate(layout.values()):
        if number % 2 == 0:
            axes.axhspan(top, top + len(rows), color="#F4F4F4", linewidth=0, zorder=0)
        middles.append(top + (len(rows) - 1) / 2 + _BAR_Y)
        top += len(rows)
    axes.set_yticks(middles, [_printable(resource) for resource in layout])
    axes.set_ylim(max(top, 1), 0)
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "right", "top"]].set_visible(False)

    length = f"{trace.duration_ms:,.{1 if trace.duration_ms >= 10 else 3}f} ms"
    heading = f"{trace.title}: {length}" if trace.title else length
    source = f"{trace.origin}, {trace.device}" if trace.device else trace.origin
    axes.set_title(_printable(heading), loc="left", fontsize=10, fontweight="bold")
    axes.set_title(_printable(source), loc="right", fontsize=9, color=_GREY)


def _draw_bars(
    axes: Axes, rows: list[Row], looks: dict[tuple[str, bool], Look], axis_ms: float
) -> None:
    bars = defaultdict(list)  # a collection for each look draws far faster than a patch a span
    for top, row in enumerate(rows):
        y = top + _BAR_Y
        for span in row:
            look, start, end = looks[span.stage, span.wait], span.start_ms, span.end_ms
            half = (_WAIT_HEIGHT if span.wait else _WORK_HEIGHT) / 2
            bars[look].append(
                [(start, y - half), (end, y - half), (end, y + half), (start, y + half)]
            )
            if _is_wide(end - start, axis_ms):
                axes.add_artist(_FittedLabel(span.stage, start, end, y, **_label_style(look)))
    for look, corners in bars.items():
        style = look.patch_style()
        if not look.wait:  # a white edge parts wide bars, but would hide narrow ones
            wide = (_is_wide(right - left, axis_ms) for (left, _), (right, _), _, _ in corners)
            style["linewidth"] = [style["linewidth"] * is_wide for is_wide in wide]
        axes.add_collection(PolyCollection(corners, snap=False, **style), autolim=False)


def _label_style(look: Look) -> dict[str, Any]:
    red, green, blue = to_rgb(look.colour)
    is_dark = 0.299 * red + 0.587 * green + 0.114 * blue < 0.5
    backing = {"facecolor": look.colour, "linewidth": 0, "pad": 0.8} if look.hatch else None
    return {"color": "white" if is_dark else "black", "fontsize": 6.5, "bbox": backing}


def _draw_jobs(axes: Axes, rows: list[Row], axis_ms: float) -> None:
    """A numbered bracket over each run of spans that belong to one job."""
    brackets = []
    for top, row in enumerate(rows):
        for job, group in groupby(row, key=lambda span: span.job):
            if job is None:
                continue
            run = list(group)
            start, end, y = run[0].start_ms, run[-1].end_ms, top + _JOB_Y
            brackets.append([(start, y + 0.07), (start, y), (end, y), (end, y + 0.07)])
            if _is_wide(end - start, axis_ms):
                text = f"job {job}" if end - start > axis_ms / 20 else str(job)
                y = top + _JOB_LABEL_Y
                axes.add_artist(_FittedLabel(text, start, end, y, color=_GREY, fontsize=7))
    axes.add_collection(LineCollection(brackets, color=_GREY, linewidth=0.6), autolim=False)


def _draw_path(axes: Axes, rows: list[Row], path: Sequence[Segment]) -> None:
    """One line through the run: thick beneath critical spans, thin where it changes rows."""
    height: dict[Span | None, float] = {
        span: top + _PATH_Y for top, row in enumerate(rows) for span in row
    }
    y = next((height[span] for span, _, _ in path if span), _PATH_Y)
    tracked, untracked, steps = [], [], []
    for span, start, end in path:
        previous_y, y = y, height.get(span, y)
        lines = tracked if span else untracked
        if lines and lines[-1][-1] == (start, y):
            lines[-1][-1] = (end, y)  # extended, because two lines would show their seam
        else:
            lines.append([(start, y), (end, y)])
        if y != previous_y:
            steps.append([(start, previous_y), (start, y)])
    opacity = min(1.0, 40 / max(len(steps), 1))  # hundreds of steps would black out the chart
    for collection in (
        LineCollection(tracked, capstyle="butt", **_PATH_STYLE),
        LineCollection(untracked, **_UNTRACKED_STYLE),
        LineCollection(steps, color="black", linewidth=0.6, alpha=opacity, zorder=0.5),
    ):
        axes.add_collection(collection, autolim=False)


def _key(
    looks: Iterable[Look], paths: Iterable[Sequence[Segment]], axis_ms: float
) -> list[tuple[str, Artist]]:
    key: list[tuple[str, Artist]] = [
        (look.label, Patch(**look.patch_style())) for look in dict.fromkeys(looks)
    ]
    key.append(("critical path", Line2D([], [], **_PATH_STYLE)))
    gaps = (end - start for path in paths for span, start, end in path if span is None)
    if _is_wide(max(gaps, default=0.0), axis_ms):
        key.append(("critical, untracked", Line2D([], [], **_UNTRACKED_STYLE)))
    return key


def _draw_legend(figure: Figure, key: list[tuple[str, Artist]], columns: int) -> None:
    # The labels go in afterwards: given one that starts with "_", matplotlib may drop the entry.
    legend = figure.legend(
        [handle for _, handle in key],
        [" "] * len(key),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=8,
    )
    for text, (label, _) in zip(legend.get_texts(), key, strict=True):
        text.set_text(_printable(label))


def _is_wide(duration_ms: float, axis_ms: float) -> bool:
    """Whether an interval is more than a few pixels, and so worth a label or an edge."""
    return duration_ms > axis_ms / 250


def _printable(text: str) -> str:
    """Control characters have no glyph and would corrupt an SVG file, so they show as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
