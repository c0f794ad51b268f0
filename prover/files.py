"""What the readers of all formats share."""

import codecs
import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from tqdm.auto import tqdm

from ..curves.checks import InvalidPointError
from ..runtime.device import Device, Stream
from ..timeline.json_text import parse_json

FilePath = str | os.PathLike[str]
_CHUNK = 2**20  # points


@contextlib.contextmanager
def naming(place: FilePath) -> Iterator[None]:
    """Put a file or a part of one in front of the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{os.fspath(place)}: {error}") from None


def map_file(path: FilePath) -> NDArray[np.uint8]:
    """A file's bytes, read as they are touched. Pipes and empty files cannot be mapped."""
    if Path(path).is_file() and Path(path).stat().st_size:
        return np.asarray(np.memmap(path, np.uint8, "r"))
    return np.frombuffer(Path(path).read_bytes(), np.uint8)


def is_text(data: NDArray[np.uint8]) -> bool:
    """Whether a file begins like text in UTF-8 or UTF-16, as no encoded point does in practice.

    It has to be mostly ASCII, since most pairs of bytes are a printable character in UTF-16.
    """
    head = data[:96].tobytes()
    try:
        text = codecs.getincrementaldecoder(json.detect_encoding(head))().decode(head)
    except UnicodeDecodeError:
        return False
    return "".join(text.split()).isprintable() and 2 * sum(map(str.isascii, text)) >= len(text)


def read_json(path: FilePath) -> Any:
    return parse_json(Path(path).read_bytes())


def progress_bar(points: int) -> Any:
    """It shows only on a terminal or in a notebook, and only once a second has passed."""
    return tqdm(
        None, "checking the key", points, unit=" points", unit_scale=True, delay=1, disable=None
    )


def check_in_chunks(
    count: int, device: Device, bar: Any, check: Callable[[Stream, slice], None]
) -> None:
    """Have `check` go through a file's points in parts that any device can hold."""
    for first in range(0, count, _CHUNK):
        with device.stream() as stream:
            try:
                check(stream, slice(first, first + _CHUNK))
            except InvalidPointError as error:
                curve, index, fault = error.args
                raise InvalidPointError(curve, first + index, fault) from None
        if bar is not None:
            bar.update(min(_CHUNK, count - first))


class Cursor:
    """Reads on through some bytes. A count is checked against what is left before it is used."""

    def __init__(self, data: NDArray[np.uint8], name: str) -> None:
        self._data, self._name = data, name

    @property
    def left(self) -> int:
        return len(self._data)

    def take(self, size: int) -> NDArray[np.uint8]:
        if size > len(self._data):
            raise ValueError(
                f"{self._name} is cut short: {size - len(self._data):,} bytes are missing"
            )
        taken, self._data = self._data[:size], self._data[size:]
        return taken

    def integer(self, size: int = 4) -> int:
        return int.from_bytes(self.take(size).tobytes(), "little")

    def array(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        kind = np.dtype(dtype)
        return np.frombuffer(self.take(count * kind.itemsize), kind)

    def finish(self) -> None:
        if len(self._data):
            raise ValueError(f"{self._name} has {len(self._data):,} bytes more than its counts say")
