"""How each stage looks in a plot, and the legend that says so."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import cycle, product
from textwrap import shorten
from typing import Any, NamedTuple

from .span import Span

# Paul Tol's "muted" scheme and two of his "light" colours, made for colour-blind readers. They are
# ordered so that stages which follow each other differ in lightness too.
_COLOURS = (
    *("#999933", "#88CCEE", "#882255", "#DDCC77", "#117733", "#FFAABB"),
    *("#332288", "#44AA99", "#EE8866", "#AA4499", "#CC6677"),
)
_WORK_HATCHES = ("", "...", "ooo", "+++")  # for when the colours run out
_WAIT_HATCHES = ("//////", "\\" * 6, "xxxxx", "|||||")


class Look(NamedTuple):
    """One entry of the legend."""

    label: str
    colour: str
    hatch: str
    wait: bool

    def patch_style(self) -> dict[str, Any]:
        edge = "#8C8C8C" if self.wait else "white"
        return {"facecolor": self.colour, "edgecolor": edge, "hatch": self.hatch, "linewidth": 0.4}


def choose_looks(spans: Iterable[Span]) -> dict[tuple[str, bool], Look]:
    """A look for each (stage, wait): work in colour, then waits in grey hatching on white."""
    stages = dict.fromkeys((span.stage, span.wait) for span in spans)
    work_styles = cycle(product(_WORK_HATCHES, _COLOURS))
    wait_styles = cycle(product(_WAIT_HATCHES, ["white"]))
    looks = {}
    for wait, styles in ((False, work_styles), (True, wait_styles)):
        for label, family in _families(stage for stage, waits in stages if waits == wait):
            hatch, colour = next(styles)
            says_so = not wait or "wait" in label
            look = Look(label if says_so else f"{label} (wait)", colour, hatch, wait)
            looks.update({(stage, wait): look for stage in family})
    return looks


def _families(stages: Iterable[str]) -> Iterable[tuple[str, list[str]]]:
    """Group the stages that differ only in their last word, such as "tail msm A" and "tail msm L".

    Nobody can tell sixteen colours apart, and the label on a bar gives its stage in full.
    """
    stems = {stage: stage.rpartition(" ")[0] or stage for stage in stages}
    heads = set(stems.values())  # a plain "tail msm" belongs with "tail msm A"
    by_stem = defaultdict(list)
    for stage, stem in stems.items():
        by_stem[stage if stage in heads else stem].append(stage)
    for stem, family in by_stem.items():
        if len(family) == 1 or stem in family:
            yield min(family, key=len), family
        else:
            endings = ", ".join(stage.removeprefix(f"{stem} ") for stage in sorted(family))
            yield f"{stem} {shorten(endings, 24, placeholder=' …')}", family


def printable(text: str) -> str:
    """Control characters have no glyph and would corrupt an SVG file, so they show as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
