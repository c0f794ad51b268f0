"""Freeze a user's code, and fingerprint it.

To *freeze* a value is to copy it with everything that it can reach: helpers, default arguments,
closures, arrays, containers, objects and their classes. Later edits in the notebook then cannot
change what the copy does. A *fingerprint* is a hash of the same things, so two values with equal
fingerprints behave alike, and the results of compiling, checking or timing one hold for the other.

Both take an object apart as pickle would. That covers lists, dicts, arrays, `functools.partial`
and instances of the user's own classes in one way.
"""

import copy
import enum
import functools
import hashlib
import sys
import types
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core.types import Type as NumbaType

from .rewriting import LIBRARIES, OUTSIDE, copied, is_users, is_users_module, library_of, references

_PLAIN = (bool, int, float, str, bytes, types.NoneType, types.EllipsisType)
_NUMERIC = np.number | np.bool_ | np.dtype
_NOT_DATA = type | types.FunctionType | types.ModuleType | np.ufunc | enum.Enum | _NUMERIC
_MADE_WITH_A_CLASS = types.GetSetDescriptorType | types.MemberDescriptorType


class _Recipe(tuple[Any, ...]):
    """The parts of an object, as `__reduce__` gives them. `copy.copy` puts them together."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return tuple(self)


def frozen(value: Any) -> Any:
    """Return a frozen copy. Raise TypeError if the value reaches something that cannot be copied.

    Numba's decorators are taken off, so that one copy serves Python, the CPU and CUDA.
    """
    copies: dict[int, Any] = {}
    originals = []  # Each must stay alive, or a later object could get its id.

    def freeze(value: Any, in_object: bool = False) -> Any:
        """Inside an object, where only Python can go, installed functions are left as they are."""
        originals.append(value := _unwrapped(value))
        here, inner = (functools.partial(freeze, in_object=flag) for flag in (in_object, True))
        if id(value) in copies:
            return copies[id(value)]
        if is_users(value) and not (in_object and _is_installed(value)):
            return copied(value, here, copies)
        if _is_users_class(value) and not issubclass(value, enum.Enum):
            members, description = _members(value)
            made = copies[id(value)] = type(value)(
                value.__name__, inner(value.__bases__), description
            )
            for name, member in members.items():
                setattr(made, name, inner(member))
            return made
        if type(value) is tuple:
            return tuple(map(here, value))
        if not (recipe := _recipe(value)):
            return value
        make, arguments, state, items, pairs = recipe
        made = copies.setdefault(id(value), inner(make)(*inner(arguments)))
        contents = inner(state), iter(inner(items)), iter(inner(pairs))
        return copy.copy(_Recipe((lambda: made, (), *contents)))

    return freeze(value)


def fingerprint(*values: Any) -> str:
    """Hash frozen values. If something in them has no description, the hash is a new one."""
    return hashlib.sha256("\0".join(_describe(values, {})).encode()).hexdigest()[:16]


def _describe(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str]:
    """Yield text that changes whenever the value, or anything that it reaches, does."""
    if type(value) in _PLAIN:
        yield repr(value)
    elif type(value) is tuple:
        yield f"tuple of {len(value)}"
        for item in value:
            yield from _describe(item, seen)
    elif id(value) in seen:
        yield f"object {seen[id(value)][0]}"
    else:
        seen[id(value)] = len(seen), value
        yield type(value).__name__
        yield from _describe(_contents(value), seen)


def _contents(value: Any) -> Any:
    """Return what determines the behaviour of a value that is neither plain nor a tuple."""
    if isinstance(value, types.CodeType):
        counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
        names = value.co_names, value.co_varnames, value.co_cellvars, value.co_freevars
        return (
            counts,
            names,
            value.co_flags,
            value.co_code,
            value.co_exceptiontable,
            value.co_consts,
        )
    if is_users(value) and not _is_installed(value):
        defaults = value.__defaults__, value.__kwdefaults__
        return value.__code__, defaults, vars(value), references(value)
    if isinstance(value, enum.Enum):
        return type(value), value.name, value.value
    if _is_users_class(value):
        return value.__bases__, _members(value)[0]
    if isinstance(value, set | frozenset):  # Their order differs from process to process.
        return tuple(sorted(map(fingerprint, value)))
    if isinstance(value, np.number | np.bool_):
        return value.tobytes()
    if isinstance(value, np.dtype | NumbaType):
        return repr(value)
    if isinstance(value, types.ModuleType):  # The members in use are among the references.
        return None if is_users_module(value) else value.__name__
    if isinstance(value, np.ufunc) and getattr(np, value.__name__, None) is value:
        return value.__name__
    if recipe := _recipe(value):
        return recipe
    name = f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', '<unnamed>')}"
    return name if _is_installed(value) and "<" not in name else uuid.uuid4().hex


def _recipe(value: Any) -> tuple[Any, ...] | None:
    """Return an object's maker, arguments, state, items and pairs, or None if it is not data."""
    is_value = isinstance(value, tuple) or hasattr(type(value), "numba_type")  # as an Fp is
    is_toolchains = library_of(type(value)) in ("msmlab", "numba") and not is_value
    if type(value) in _PLAIN or isinstance(value, _NOT_DATA) or is_toolchains:
        return None
    match value:  # Pickle cannot take these apart, or would look them up again by name.
        case types.MethodType():
            parts = types.MethodType, (value.__func__, value.__self__)
        case staticmethod() | classmethod():
            parts = type(value), (value.__func__,)
        case property():
            parts = property, (value.fget, value.fset)
        case functools.cached_property():
            parts = property, (value.func,)
        case _:
            try:
                parts = value.__reduce_ex__(4)
            except (TypeError, ValueError):
                raise TypeError(
                    f"a piece cannot use a {type(value).__name__}, which cannot be frozen: "
                    "give it the number or the array that it needs"
                ) from None
    if isinstance(parts, str):  # It is a global object, such as a built-in function.
        return None
    make, arguments, state, items, pairs, *_ = *parts, None, None, None
    return make, arguments, state, tuple(items or ()), tuple(pairs or ())


def _members(cls: type) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a class's attributes into those that code uses and those that describe the class."""
    members, description = {}, {}
    for name, value in vars(cls).items():
        is_code = isinstance(value, types.FunctionType | staticmethod | classmethod)
        if name.startswith("__annot") or isinstance(value, _MADE_WITH_A_CLASS):
            continue
        if name.startswith("__") and not is_code:
            description[name] = value
        elif name != "_abc_impl":
            members[name] = value
    return members, description


def _is_users_class(value: Any) -> bool:
    return isinstance(value, type) and not _is_installed(value)


def _is_installed(value: Any) -> bool:
    """Return whether it comes from a package, which does not change while a notebook runs."""
    if (library := library_of(value)) == OUTSIDE:  # `python -m` gives this module a package's file.
        return False
    place = str(getattr(sys.modules.get(library), "__file__", ""))
    return library in LIBRARIES or library in sys.stdlib_module_names or "-packages" in place


def _unwrapped(value: Any) -> Any:
    """Return the function inside a Numba dispatcher, a `functools.cache` or a piece."""
    if hasattr(type(value), "cache_info"):
        return value.__wrapped__
    return getattr(value, "py_func", None) or getattr(value, "frozen_function", value)
