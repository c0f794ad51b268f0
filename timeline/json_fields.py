"""Reading the fields of our own JSON formats, with errors that name the place and the cause."""

import json
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,399})(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class Kind(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]


def field_of(record: dict[str, Any], name: str, kind: Kind) -> Any:
    """A number may be in quotes, unless text would do there too."""
    if name not in record:
        raise ValueError(f'"{name}" is missing')
    if not (kind.accepts(value := record[name]) or kind.accepts(value := unquoted(value))):
        raise ValueError(f'"{name}" must be {kind.description}')
    return without_surrogates(value)


def unquoted(value: Any) -> Any:
    """With every string that spells a JSON number made that number."""
    if isinstance(value, list):
        return [unquoted(item) for item in value]
    if isinstance(value, dict):
        return {name: unquoted(item) for name, item in value.items()}
    return json.loads(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


def rows_of(document: dict[str, Any], name: str, read: Callable[[Any], Any]) -> list[Any]:
    rows = []
    for position, record in enumerate(field_of(document, name, LIST)):
        if not isinstance(record, dict):
            raise ValueError(f"{name}[{position}] must be an object")
        try:
            rows.append(read(record))
        except ValueError as error:
            raise ValueError(f"{name}[{position}]: {error}") from None
    return rows


def require_version(document: dict[str, Any], what: str, newest: int) -> None:
    version = field_of(document, "version", INTEGER)
    if version > newest:
        raise ValueError(f"{what} version {version} is newer than {newest}: upgrade msmlab")
    if version < 1:
        raise ValueError(f"there is no {what} version {version}")


def without_surrogates(value: Any) -> Any:
    """JSON can spell half a surrogate pair, which no terminal or plot can show. It becomes "?"."""
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="replace").decode()
    return value


def is_integer(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63  # isinstance would let `true` in


def is_finite(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, str | bool) or is_finite(value)


TEXT = Kind("a string", lambda value: isinstance(value, str))
FLAG = Kind("true or false", lambda value: isinstance(value, bool))
LIST = Kind("a list", lambda value: isinstance(value, list))
INTEGER = Kind("a 64-bit integer", is_integer)
FINITE = Kind("a finite number", is_finite)
