"""Charts show the numbers that they were given, under the right names."""

import subprocess
import sys

import pandas as pd
import pytest

from msmlab.workbench import plot_tables

TABLE = pd.DataFrame(
    {"sort": [1.0, 2.0, 3.0], "reduce": [4.0, None, 1500.0]},
    index=pd.Index([8, 10, 12], name="window, bits"),
)


@pytest.mark.parametrize("kind", ["lines", "log", "bars", "stacked"])
def test_every_kind_is_labelled_and_draws(kind):
    figure = plot_tables({"a CPU": TABLE, "a GPU": TABLE[["reduce"]]}, "Stages", "ms", kind=kind)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.get_suptitle() == "Stages"
    assert [axes.get_title() for axes in figure.axes] == ["a CPU", "a GPU"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["sort", "reduce"]
    for axes in figure.axes:
        assert (axes.get_xlabel(), axes.get_ylabel()) == ("window, bits", "ms")
        assert [label.get_text() for label in axes.get_xticklabels()] == ["8", "10", "12"]
        assert axes.get_yscale() == ("log" if kind == "log" else "linear")


def test_a_line_skips_missing_values_and_keeps_its_colour():
    left, right = plot_tables({"a": TABLE, "b": TABLE[["reduce"]]}, "Stages", "ms").axes
    assert right.lines[0].get_xydata().tolist() == [[8, 4], [12, 1500]]
    assert left.lines[0].get_color() != left.lines[1].get_color() == right.lines[0].get_color()


def test_a_level_is_drawn_and_kept_in_view():
    (axes,) = plot_tables({"a": TABLE[["sort"]]}, "Stages", "ms", level=7).axes
    assert list(axes.lines[-1].get_ydata()) == [7, 7]
    assert axes.get_ylim()[1] > 7


def test_bars_show_their_values():
    (axes,) = plot_tables({"a": TABLE}, "Stages", "ms", kind="bars").axes
    assert [text.get_text() for text in axes.texts] == ["1", "2", "3", "4", "", "1,500"]


def test_stacked_bars_stand_on_each_other_and_show_their_totals():
    (axes,) = plot_tables({"a": TABLE}, "Stages", "ms", kind="stacked").axes
    assert [(bar.get_y(), bar.get_height()) for bar in axes.containers[1]] == [
        (1, 4),
        (2, 0),
        (3, 1500),
    ]
    assert [text.get_text() for text in axes.texts] == ["5", "2", "1,503"]


@pytest.mark.parametrize(
    ("tables", "kind", "message"),
    [
        ({"a": TABLE}, "pie", "unknown kind 'pie'"),
        ({}, "lines", "nothing to plot"),
        ({"a": TABLE[:0]}, "lines", "nothing to plot"),
        ({"a": pd.DataFrame([range(9)])}, "lines", "9 series"),
    ],
)
def test_what_cannot_be_drawn_is_refused(tables, kind, message):
    with pytest.raises(ValueError, match=message):
        plot_tables(tables, "Stages", "ms", kind=kind)


def test_importing_leaves_matplotlib_alone():
    code = "import sys, msmlab.workbench; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
