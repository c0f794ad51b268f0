"""Users' scalars, points and selections, checked and put in the form that kernels read."""

import operator
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..curves import Points
from ..field import R
from ..field.prime import to_limbs
from ..runtime import Buffer
from ..runtime.device import Data
from ..runtime.discovery import as_buffer

Scalars = Iterable[int] | NDArray[Any] | Buffer
"""Integers, or a NumPy or device array with a row of 32 bytes of unsigned limbs for each."""


def as_scalars(scalars: Any) -> Data:
    """Rows of eight 32-bit limbs: plain, low limb first, and not yet reduced modulo r."""
    if isinstance(scalars, bytes | bytearray | str | Set | Mapping):
        raise TypeError(f"scalars must be a sequence of integers, not {type(scalars).__name__}")
    array = _as_array(scalars)
    if array is None or (isinstance(array, np.ndarray) and array.ndim == 1):
        return to_limbs((_integer(k, value) % R for k, value in enumerate(scalars)), 32)
    rows_fit = len(array.shape) == 2 and array.shape[1] * array.dtype.itemsize == 32
    if not (rows_fit and array.dtype.kind == "u" and array.dtype.isnative):
        raise ValueError(
            "an array of scalars must be uint32 of shape (n, 8) or uint64 of shape (n, 4), "
            f"not {array.dtype} of shape {array.shape}"
        )
    if isinstance(array, Buffer):
        return replace(array, shape=(len(array), 8), dtype=np.dtype(np.uint32))
    return np.ascontiguousarray(array).view(np.uint32)


def as_selection(selected: Any) -> Data:
    """A byte for each point, 1 where it is selected."""
    if isinstance(selected, Set | Mapping):
        raise TypeError(f"a selection is a sequence of flags, not a {type(selected).__name__}")
    array = _as_array(selected)
    if not isinstance(array, Buffer):
        array = np.asarray(list(selected) if array is None else array)
        if array.dtype != bool and array.ndim == 1 and np.isin(array, (0, 1)).all():
            array = array.astype(bool)
    if array.dtype != bool or len(array.shape) != 1:
        raise ValueError(
            f"a selection is one True or False a point, not {array.dtype} of shape {array.shape}"
        )
    return array


def require_one_each(points: Points, values: Data, what: str) -> None:
    if not isinstance(points, Points):
        raise TypeError(
            f"expected Points, not {type(points).__name__}: "
            "make them with G1.from_py_ecc, G1.from_bytes or G1.from_points"
        )
    if len(points) != len(values):
        raise ValueError(f"{len(points)} points but {len(values)} {what}")


def _as_array(value: Any) -> Data | None:
    if isinstance(value, Buffer | np.ndarray):
        return value
    return as_buffer(value) if hasattr(value, "__cuda_array_interface__") else None


def _integer(index: int, value: Any) -> int:
    try:
        return int(value) if isinstance(value, np.bool_) else operator.index(value)
    except TypeError:
        raise TypeError(f"scalar {index} is a {type(value).__name__}, not an integer") from None
