"""Parsing JSON that came from anywhere."""

import collections
import json
from typing import Any

import numpy as np

_DEEPEST_JSON = 100
_STEPS = bytes.maketrans(b'[{]}"', b"\x01\x01\xff\xff\x00")  # as signed bytes: in, out, a quote
_NO_STEP = bytes(set(range(256)) - set(b'[{]}"'))


class _RepeatedNameError(ValueError):
    pass


def parse_json(data: bytes) -> Any:
    """UTF-8 or UTF-16, with or without a BOM. Anything else raises ValueError with the cause."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(f"this is not JSON, or not in UTF-8 (at byte {error.start:,})") from None
    if not text.strip():
        raise ValueError("the file is empty")
    # Importing py_ecc raises the recursion limit so far that the parser can overflow the C stack.
    if _is_too_deep(text):
        cause = f"it is nested too deeply, over {_DEEPEST_JSON} levels"
        raise ValueError(f"this is not JSON that we can read: {cause}")
    try:
        return json.loads(text, object_pairs_hook=_object)
    except _RepeatedNameError as error:
        raise ValueError(f"{error.args[0]!r:.40} appears twice in one JSON object") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"this is not JSON: {error}") from None
    except ValueError:
        raise ValueError("this is not JSON that we can read: a number is too long") from None


def _is_too_deep(text: str) -> bool:
    """Counts the brackets outside strings. A depth passes the limit before it overflows a byte."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    steps = np.frombuffer(unescaped.translate(_STEPS, _NO_STEP), np.int8)
    in_string = np.logical_xor.accumulate(steps == 0)
    return np.cumsum(steps * ~in_string, dtype=np.int8).max(initial=0) > _DEEPEST_JSON


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Parsers disagree on which of two values counts, so neither does."""
    if len(named := dict(pairs)) < len(pairs):
        raise _RepeatedNameError(collections.Counter(name for name, _ in pairs).most_common()[0][0])
    return named
