"""The trace file: versioned JSON, a span a line. docs/timeline.md describes it."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple, get_args

from .json_text import parse_json
from .span import Held, Hold, Origin, Settings, Span

FORMAT = "msmlab-trace"
VERSION = 1
LARGEST_BYTES = 256 * 2**20
MOST_BRACKETS = 2_500_000  # a span opens two, and a hold one


class Contents(NamedTuple):
    spans: Iterable[Span]
    holds: Iterable[Hold]
    origin: Origin
    title: str
    device: str
    settings: Settings


def encode(contents: Contents) -> bytes:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "origin": contents.origin,
        "title": contents.title,
        "device": contents.device,
    }
    if contents.settings:
        header["settings"] = _storable(contents.settings)
    parts = [f' "{name}": {json.dumps(value)}' for name, value in header.items()]
    parts.append(f' "spans": [{_lines(contents.spans, Span)}\n ]')
    if holds := _lines(contents.holds, Hold):
        parts.append(f' "holds": [{holds}\n ]')
    return ("{\n" + ",\n".join(parts) + "\n}\n").encode()


def _lines(rows: Iterable[Any], kind: type[Span | Hold]) -> str:
    names, to_json = [field.name for field in fields(kind)], json.JSONEncoder(default=_plain).encode
    return ",".join(f"\n  {to_json({name: getattr(row, name) for name in names})}" for row in rows)


def _storable(settings: Settings) -> Settings:
    """What is saved must load again."""
    plain = {str(name): _plain(value) for name, value in settings.items()}
    for name, value in plain.items():
        if not _is_setting(value):
            raise ValueError(f"the setting {name!r} is not a string, finite number, flag or None")
    return plain


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def read(path: str | os.PathLike[str]) -> bytes:
    """A file's bytes, unless there are too many. A pipe has no size, so the read is limited too."""
    with Path(path).open("rb") as file:
        fits = os.fstat(file.fileno()).st_size <= LARGEST_BYTES
        if fits and len(data := file.read(LARGEST_BYTES + 1)) <= LARGEST_BYTES:
            return data
    raise ValueError(f"a trace file may have at most {LARGEST_BYTES // 2**20} MiB")


def decode(data: bytes) -> Contents:
    """Read a file's bytes, or raise a one-line `ValueError` with the place and the cause."""
    if data.count(b"[") + data.count(b"{") > MOST_BRACKETS:
        raise ValueError(f"a trace file may have at most {MOST_BRACKETS:,} lists and objects")
    document = parse_json(data)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f'not a trace file: it lacks "format": "{FORMAT}"')
    version = _field(document, "version", _INTEGER)
    if version > VERSION:
        raise ValueError(f"trace format version {version} is newer than {VERSION}: upgrade msmlab")
    if version < 1:
        raise ValueError(f"there is no trace format version {version}")
    document = {"holds": [], "settings": {}} | document
    return Contents(
        spans=_rows(document, "spans", _span),
        holds=_rows(document, "holds", _hold),
        settings={
            _printable(name): _printable(value)
            for name, value in _field(document, "settings", _SETTINGS).items()
        },
        origin=_field(document, "origin", _ORIGIN),
        title=_field(document, "title", _TEXT),
        device=_field(document, "device", _TEXT),
    )


def _rows(document: dict[str, Any], name: str, read: Callable[[Any], Any]) -> list[Any]:
    rows = []
    for position, record in enumerate(_field(document, name, _LIST)):
        if not isinstance(record, dict):
            raise ValueError(f"{name}[{position}] must be an object")
        try:
            rows.append(read(record))
        except ValueError as error:
            raise ValueError(f"{name}[{position}]: {error}") from None
    return rows


def _span(record: dict[str, Any]) -> Span:
    return Span(
        id=_field(record, "id", _INTEGER),
        stage=_field(record, "stage", _TEXT),
        resource=_field(record, "resource", _TEXT),
        job=_field(record, "job", _JOB),
        wait=_field(record, "wait", _FLAG),
        start_ms=float(_field(record, "start_ms", _TIME)),
        end_ms=float(_field(record, "end_ms", _TIME)),
        after=tuple(_field(record, "after", _IDS)),
    )


def _hold(record: dict[str, Any]) -> Hold:
    return Hold(
        kind=_field(record, "kind", _HELD),
        name=_field(record, "name", _TEXT),
        job=_field(record, "job", _JOB),
        start_ms=float(_field(record, "start_ms", _TIME)),
        end_ms=float(_field(record, "end_ms", _TIME)),
        size_bytes=_field(record, "size_bytes", _INTEGER),
    )


class _Kind(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]


def _field(record: dict[str, Any], name: str, kind: _Kind) -> Any:
    if name not in record:
        raise ValueError(f'"{name}" is missing')
    if not kind.accepts(record[name]):
        raise ValueError(f'"{name}" must be {kind.description}')
    return _printable(record[name])


def _printable(value: Any) -> Any:
    """JSON can spell half a surrogate pair, which no terminal or plot can show. It becomes "?"."""
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="replace").decode()
    return value


def _is_integer(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63  # isinstance would let `true` in


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _is_setting(value: Any) -> bool:
    return value is None or isinstance(value, str | bool) or _is_time(value)


_TEXT = _Kind("a string", lambda value: isinstance(value, str))
_FLAG = _Kind("true or false", lambda value: isinstance(value, bool))
_LIST = _Kind("a list", lambda value: isinstance(value, list))
_INTEGER = _Kind("a 64-bit integer", _is_integer)
_TIME = _Kind("a finite number", _is_time)
_JOB = _Kind("a 64-bit integer or null", lambda value: value is None or _is_integer(value))
_IDS = _Kind("a list of ids", lambda ids: isinstance(ids, list) and all(map(_is_integer, ids)))
_HELD = _Kind(" or ".join(get_args(Held)), lambda value: value in get_args(Held))
_SETTINGS = _Kind(
    "an object of strings, finite numbers, flags and nulls",
    lambda value: isinstance(value, dict) and all(map(_is_setting, value.values())),
)
_ORIGIN = _Kind(f"one of {', '.join(get_args(Origin))}", lambda value: value in get_args(Origin))
