"""The chain of spans that decided how long a run took."""

from collections.abc import Sequence
from typing import NamedTuple

from .span import Span


class Segment(NamedTuple):
    """The part of a span that lies on the path. With no span, time that nothing accounts for."""

    span: Span | None
    start_ms: float
    end_ms: float


def critical_path(spans: Sequence[Span]) -> list[Segment]:
    """Consecutive segments, none empty, from time 0 to the end of the last span.

    The walk goes back from the span that ends last, each time to the dependency that ended latest.
    A span keeps only what follows that dependency's end, so a wait yields to the work that it
    waited for. A span that encloses others gets back the time before and between them.
    """
    if not spans:
        return []
    by_id = {span.id: span for span in spans}
    untried: dict[int, list[Span]] = {}  # each visited span's dependencies, the latest last
    enclosing: list[Span] = []
    segments: list[Segment] = []
    span = max(spans, key=_lateness)
    now_ms = span.end_ms

    def go_back_to(time_ms: float, owner: Span | None) -> None:
        nonlocal now_ms
        if time_ms < now_ms:  # clocks disagree a little, so a cause may end after its effect
            segments.append(Segment(owner, time_ms, now_ms))
            now_ms = time_ms

    while True:
        if span.id not in untried:
            untried[span.id] = sorted((by_id[cause] for cause in span.after), key=_lateness)
        cause = untried[span.id].pop() if untried[span.id] else None
        ready_ms = cause.end_ms if cause else 0.0
        go_back_to(max(span.start_ms, ready_ms), span)

        while enclosing and enclosing[-1].start_ms >= now_ms:
            enclosing.pop()
        if cause and _encloses(span, cause):
            enclosing.append(span)
        elif enclosing and ready_ms <= enclosing[-1].start_ms:
            # Nothing within the enclosing span held this one up: ask what held up that one.
            span = enclosing.pop()
            while untried[span.id] and untried[span.id][-1].end_ms > now_ms:
                untried[span.id].pop()
            continue

        go_back_to(ready_ms, enclosing[-1] if enclosing else None)
        if cause is None:
            return segments[::-1]
        span = cause


def _lateness(span: Span) -> tuple[float, float]:
    """Of two spans that end together the longer counts as later, since it may enclose the other."""
    return span.end_ms, -span.start_ms


def _encloses(outer: Span, inner: Span) -> bool:
    """Whether `inner` ran as a part of `outer`. What a wait waits for is no part of it."""
    within = outer.start_ms <= inner.start_ms and inner.end_ms <= outer.end_ms
    return within and not outer.wait
