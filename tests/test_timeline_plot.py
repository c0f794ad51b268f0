import re
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree

import matplotlib as mpl
import nbformat
import pytest
from nbclient import NotebookClient

from msmlab.timeline import Recorder, Trace, plot_timelines
from msmlab.timeline.layout import lanes
from msmlab.timeline.legend import choose_looks
from msmlab.timeline.span import Span


def span(id, stage, start_ms, end_ms, *after, resource="cpu", job=None, wait=False):
    return Span(id, stage, resource, job, wait, start_ms, end_ms, after)


def drawn_text(figure):
    svg = BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    return [node.text for node in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")]


def test_runs_share_a_time_axis_and_say_where_they_came_from():
    measured = Trace([span(0, "ntt", 0, 40, job=7)], origin="measured", title="a", device="H100")
    simulated = Trace([span(0, "join", 0, 100, wait=True)], origin="simulated")
    figure = plot_timelines(measured, simulated)
    upper, lower = figure.axes
    assert upper.get_xlim() == lower.get_xlim() == pytest.approx((0, 100), abs=1)
    assert {"a: 40.0 ms", "measured, H100", "simulated", "job 7"} <= set(drawn_text(figure))
    legend = [text.get_text() for text in figure.legends[0].get_texts()]
    assert legend == ["ntt", "join (wait)", "critical path"]


def test_the_critical_path_lies_beneath_its_spans():
    spans = [
        span(0, "copy", 0, 2, resource="caller"),
        span(1, "ntt", 3, 9, 0, resource="cuda:0"),
        span(2, "device wait", 2, 10, 0, 1, resource="caller", wait=True),
    ]
    *_, tracked, untracked, _ = plot_timelines(Trace(spans, origin="measured")).axes[0].collections

    def rows_and_times(lines):
        return [(int(y), start, end) for (start, y), (end, _) in lines.get_segments()]

    assert rows_and_times(tracked) == [(0, 0, 2), (1, 3, 9), (0, 9, 10)]
    assert rows_and_times(untracked) == [(0, 2, 3)]


@pytest.mark.parametrize("name", ["$x_{", "$x_{$", "$a$", "<b>", "_x", r"\$5", "=1+1"])
def test_names_stay_text(name):
    trace = Trace([span(0, name, 0, 50, resource=name)], origin="imported", title=name, device=name)
    text = drawn_text(plot_timelines(trace))
    assert text.count(name) == 3  # the lane, the bar and the legend
    assert {f"{name}: 50.0 ms", f"imported, {name}"} <= set(text)


def test_control_characters_show_as_escapes():
    trace = Trace([span(0, "a\0b\n", 0, 1)], origin="imported")
    assert r"a\x00b\n" in drawn_text(plot_timelines(trace))


def test_a_name_too_long_for_its_bar_is_only_in_the_legend():
    spans = [span(0, "sparse products", 0, 1), span(1, "ntt", 1, 100)]
    text = drawn_text(plot_timelines(Trace(spans, origin="measured")))
    assert (text.count("sparse products"), text.count("ntt")) == (1, 2)


def test_overlapping_spans_get_rows_and_a_job_keeps_to_its_own():
    spans = [
        span(0, "tail", 0, 50, job=0),
        span(1, "classify", 40, 60, job=1),
        span(2, "tail", 59.999, 100, job=1),
        span(3, "classify", 80, 90, job=2),
    ]
    assert [[span.id for span in row] for row in lanes(spans)["cpu"]] == [[0, 3], [1, 2]]


def test_stages_of_one_family_share_a_look():
    names = ["msm H", "tail msm L", "tail msm A", "batch add", "batch add B2"]
    looks = choose_looks(span(0, name, 0, 1) for name in names)
    labels = [looks[name, False].label for name in names]
    assert labels == ["msm H", "tail msm A, L", "tail msm A, L", "batch add", "batch add"]


def test_looks_stay_distinct_when_the_colours_run_out():
    looks = choose_looks(span(0, f"stage{n}", 0, 1) for n in range(30))
    assert len({(look.colour, look.hatch) for look in looks.values()}) == 30


@pytest.mark.filterwarnings("error::UserWarning")
def test_empty_and_instant_runs_plot():
    instant = Trace([span(0, "mark", 5, 5)], origin="measured")
    assert drawn_text(plot_timelines(Recorder().trace(), instant)).count("0.000 ms") == 2


@pytest.mark.parametrize("arguments", [(), ([],)])
def test_only_traces_are_accepted(arguments):
    with pytest.raises(TypeError, match="one or more traces"):
        plot_timelines(*arguments)


def test_a_notebook_shows_the_figure_once_with_or_without_pyplot(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    cells = [
        "from msmlab.timeline import *; plot_timelines(Recorder().trace())",
        "import matplotlib.pyplot as plt; plt.close(plt.figure())",
        "plot_timelines(Recorder().trace())",
        "plot_timelines(Recorder().trace()); assert not plt.get_fignums()",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook).execute()
    images = [
        sum("image/png" in output.get("data", {}) for output in cell.outputs)
        for cell in notebook.cells
    ]
    assert images == [1, 0, 1, 0]


def test_the_examples_in_the_manual_work(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[1] / "docs" / "timeline.md").read_text(encoding="utf-8")
    examples = dict(re.findall(r"```(\w+)\n(.*?)```", manual, re.DOTALL))
    monkeypatch.chdir(tmp_path)
    exec(examples["python"], {})
    assert Path("timeline.png").read_bytes().startswith(b"\x89PNG")
    Path("trace.json").write_text(examples["json"])
    assert Trace.load("trace.json").duration_ms == 9.25
