import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msmlab.timeline import Recorder, Trace

# Users have files like this one, so it must load for ever. Add new versions beside it.
VERSION_1 = """\
{
 "format": "msmlab-trace",
 "version": 1,
 "origin": "measured",
 "title": "start/finalize",
 "device": "NVIDIA H100 80GB HBM3",
 "spans": [
  {"id": 0, "stage": "upload", "resource": "cuda:0", "job": null, "wait": false, \
"start_ms": 0.0, "end_ms": 1.5, "after": []},
  {"id": 2, "stage": "tail msm B2", "resource": "g2 threads", "job": 3, "wait": false, \
"start_ms": 1.5, "end_ms": 9.0, "after": [0]},
  {"id": 1, "stage": "join", "resource": "caller", "job": 3, "wait": true, \
"start_ms": 4.0, "end_ms": 9.25, "after": [0, 2]}
 ]
}
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_version_1_loads_however_the_text_was_saved(path, encoding, newline):
    path.write_text(VERSION_1, encoding=encoding, newline=newline)
    trace = Trace.load(path)
    assert (trace.origin, trace.title) == ("measured", "start/finalize")
    assert trace.device == "NVIDIA H100 80GB HBM3"
    assert trace.spans.to_dict("list") == {
        "id": [0, 2, 1],
        "stage": ["upload", "tail msm B2", "join"],
        "resource": ["cuda:0", "g2 threads", "caller"],
        "job": [None, 3, 3],
        "wait": [False, False, True],
        "start_ms": [0, 1.5, 4],
        "end_ms": [1.5, 9, 9.25],
        "after": [(), (0,), (0, 2)],
    }
    assert trace.critical_path().duration_ms.tolist() == [1.5, 7.5, 0.25]


def test_saving_writes_version_1(path):
    path.write_text(VERSION_1)
    Trace.load(path).save(path)
    assert path.read_text() == VERSION_1


@pytest.mark.parametrize("stages", [[], ["G₂ tail", 'a "quoted"\nname']])
def test_a_recording_comes_back_exactly(path, stages):
    recorder = Recorder()
    for stage in stages:
        with recorder.span(stage, "cpu"):
            pass
    trace = recorder.trace(title="2²²")
    trace.save(str(path))
    loaded = Trace.load(str(path))
    assert loaded.title == "2²²"
    assert loaded.spans.equals(trace.spans)


def test_unknown_fields_are_ignored_and_times_may_begin_anywhere(path):
    path.write_text(VERSION_1.replace('"start_ms": 0.0', '"note": "", "start_ms": -1'))
    assert Trace.load(path).spans.start_ms.tolist() == [0, 2.5, 5]


def edited(old, new):
    assert old in VERSION_1
    return VERSION_1.replace(old, new).encode()


MALFORMED = {
    "the file is empty": b"",
    "not JSON: Unterminated string starting at: line 2 column 12": VERSION_1[:20].encode(),
    "not in UTF-8": b"\x89PNG\r\n\x1a\n",
    "nested too deeply": b"[" * 100_000,
    "a number is too long": b"1" * 5000,
    "not a trace file": b"[]",
    'lacks "format"': b'{"pi_a": []}',
    "version 2 is newer than 1": b'{"format": "msmlab-trace", "version": 2}',
    "no trace format version 0": edited('"version": 1', '"version": 0'),
    '"version" must be a 64-bit integer': edited('"version": 1', '"version": true'),
    '"origin" must be one of measured, simulated, imported': edited("measured", "guessed"),
    '"spans" is missing': edited('"spans"', '"events"'),
    "spans[0] must be an object": edited('"spans": [', '"spans": [7,'),
    'spans[2]: "stage" must be a string': edited('"join"', "7"),
    'spans[2]: "wait" must be true or false': edited("true", '"no"'),
    'spans[1]: "job" must be a 64-bit integer or null': edited('"job": 3', f'"job": {2**63}'),
    'spans[2]: "end_ms" must be a finite number': edited("9.25", "NaN"),
    'spans[2]: "start_ms" must be a finite number': edited("4.0", "9" * 400),
    'spans[2]: "after" must be a list of ids': edited("[0, 2]", "[[0]]"),
    "span 1 ends before it starts": edited("9.25", "3"),
    "two spans have the id 2": edited('"id": 1', '"id": 2'),
    "span 1 depends on the unknown span 7": edited("[0, 2]", "[7]"),
    "form a cycle": edited('"after": []', '"after": [1]'),
    "the dependencies of span 1 form a cycle": edited("[0, 2]", "[1]"),
}


@pytest.mark.parametrize("cause", MALFORMED)
def test_a_malformed_file_is_refused_in_one_line(path, cause):
    path.write_bytes(MALFORMED[cause])
    with pytest.raises(ValueError) as caught:
        Trace.load(path)
    (message,) = str(caught.value).splitlines()
    assert message.startswith(f"{path}: ")
    assert cause in message


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(VERSION_1)), st.integers(0, 4), st.text('019-e.,"[]{} ', max_size=3))
def test_a_damaged_file_is_analysed_or_refused(tmp_path_factory, start, length, patch):
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(VERSION_1[:start] + patch + VERSION_1[start + length :])
    try:
        trace = Trace.load(path)
    except ValueError as error:
        assert str(error).startswith(f"{path}: ")
    else:
        assert trace.critical_path().duration_ms.sum() == pytest.approx(trace.duration_ms)
