"""Telling whether code is the same as in an earlier process, so that its times still hold."""

import dataclasses
import hashlib
import pickle
import secrets
import sys
import types
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

from ..runtime.cache import _cells, _global_names

_LAYERS = ("runtime", "field", "curves", "kernels")


def _sources() -> Iterator[bytes]:
    for layer in _LAYERS:
        folder = Path(__file__).parents[1] / layer
        yield from (file.read_bytes() for file in sorted(folder.glob("*.py")))


KERNELS_DIGEST = hashlib.sha256(b"".join(_sources())).hexdigest()[:16]
"""Of all the source that an MSM runs, as imported. A commit says nothing of later edits."""


def fingerprint(value: Any) -> str:
    """It changes with the value, its functions' code, and whatever they refer to.

    It does not depend on the cell or the line where they were written. A value that cannot be
    described has a new fingerprint each time, so it is never taken for another.
    """
    try:
        text = "\0".join(_describe(value, {}))
    except Exception:
        return secrets.token_hex(8)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _describe(value: Any, seen: dict[int, Any], names: tuple[str, ...] = ()) -> Iterator[str]:
    """`names` are those that the code which refers to the value may look up in it."""
    yield type(value).__name__
    if value is None or isinstance(value, int | float | str | bytes):
        yield repr(value)
        return
    if not isinstance(value, tuple | types.ModuleType):
        if id(value) in seen:
            yield str(list(seen).index(id(value)))
            return
        seen[id(value)] = value
    parts = _parts(value, names)
    yield str(len(parts))
    inner = _all_names(value.__code__) if isinstance(value, types.FunctionType) else names
    for part in parts:
        yield from _describe(part, seen, inner)


def _parts(value: Any, names: tuple[str, ...]) -> list[Any]:
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Set):
        return sorted(map(fingerprint, value))
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts, value.co_argcount]
    if isinstance(value, types.ModuleType):
        used = [] if _is_library(value.__name__) else [n for n in names if n in vars(value)]
        return [value.__name__, *(vars(value)[name] for name in used)]
    if isinstance(value, types.FunctionType):
        if _is_library(value.__globals__.get("__name__")):
            return [value.__module__, value.__qualname__, _cells(value)]
        scope, code = value.__globals__, value.__code__
        referred = tuple(scope[name] for name in _global_names(code) if name in scope)
        return [code, value.__defaults__, value.__kwdefaults__, _cells(value), referred]
    if isinstance(value, type):
        if _is_library(value.__module__):
            return [value.__module__, value.__qualname__]
        return [value.__bases__, *(v for k, v in vars(value).items() if k not in _NOT_CODE)]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if hasattr(value, "py_func"):  # Numba's, which also holds what it has compiled so far
        return [value.py_func, getattr(value, "targetoptions", None)]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, f.name) for f in dataclasses.fields(value))]
    recipe = value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    if isinstance(recipe, str):
        return [getattr(value, "__module__", None), recipe]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


_NOT_CODE = ("__dict__", "__weakref__", "__firstlineno__")


def _all_names(code: types.CodeType) -> tuple[str, ...]:
    nested = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return code.co_names + tuple(name for inner in nested for name in _all_names(inner))


def _is_library(module: str | None) -> bool:
    """Whether a module is known by its name, because it does not change between two runs."""
    if not module or module == "__main__":
        return False
    if module.partition(".")[0] in ("msmlab", *sys.stdlib_module_names):
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
