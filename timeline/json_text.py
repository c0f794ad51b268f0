"""Parsing JSON that came from anywhere."""

import itertools
import json
import re
from typing import Any

_JSON_TOKENS = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]')
_JSON_NESTING = {"[": 1, "{": 1, "]": -1, "}": -1}
_DEEPEST_JSON = 100


def parse_json(data: bytes) -> Any:
    """UTF-8 or UTF-16, with or without a BOM. Anything else raises ValueError with the cause."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ValueError("this is not JSON, or not in UTF-8") from None
    if not text.strip():
        raise ValueError("the file is empty")
    # Importing py_ecc raises the recursion limit so far that the parser can overflow the C stack.
    steps = (_JSON_NESTING.get(token, 0) for token in _JSON_TOKENS.findall(text))
    if max(itertools.accumulate(steps), default=0) > _DEEPEST_JSON:
        raise ValueError("this is not JSON that we can read: it is nested too deeply")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"this is not JSON: {error}") from None
    except ValueError:
        raise ValueError("this is not JSON that we can read: a number is too long") from None
