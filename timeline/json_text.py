"""Parsing JSON that came from anywhere."""

import collections
import json
from typing import Any

import numpy as np

_DEEPEST_JSON = 100
_PART = 2**16  # bytes
_STEPS = bytes.maketrans(b'[{]}"', b"\x01\x01\xff\xff\x00")  # as signed bytes: in, out, a quote
_NO_STEP = bytes(set(range(256)) - set(b'[{]}"'))


class _RepeatedNameError(ValueError):
    pass


def parse_json(data: bytes) -> Any:
    """UTF-8 or UTF-16, with or without a BOM. Anything else raises ValueError with the cause."""
    try:
        text = data.decode(encoding := json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(f"this is not JSON, or not in UTF-8 (at byte {error.start:,})") from None
    if not text or text.isspace():
        raise ValueError("the file is empty")
    # Importing py_ecc raises the recursion limit so far that the parser can overflow the C stack.
    if _is_too_deep(data if encoding.startswith("utf-8") else text.encode()):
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


def _is_too_deep(utf8: bytes) -> bool:
    """Counts the brackets outside strings."""
    unescaped = utf8.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in utf8 else utf8
    depth, began_in_string = 0, False
    for first in range(0, len(unescaped), _PART):
        if not (marks := unescaped[first : first + _PART].translate(_STEPS, _NO_STEP)):
            continue
        steps = np.frombuffer(marks, np.int8)
        in_string = np.logical_xor.accumulate(steps == 0) ^ began_in_string
        depths = depth + np.cumsum(steps * ~in_string, dtype=np.int32)
        if depths.max() > _DEEPEST_JSON:
            return True
        depth, began_in_string = int(depths[-1]), in_string[-1]
    return False


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Parsers disagree on which of two values counts, so neither does."""
    if len(named := dict(pairs)) < len(pairs):
        raise _RepeatedNameError(collections.Counter(name for name, _ in pairs).most_common()[0][0])
    return named
