"""Seeded sums of points with known answers, and the labels that describe their settings.

Each point is a known multiple of the group's generator, and that factor is its logarithm. The
logarithm of a sum is then an inner product of integers, so py_ecc can check a sum of any size with
one scalar multiplication.
"""

import dataclasses
import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...curves import CurveFamily, Group, Point, Points
from ...curves.families import GROUPS, family_of
from ...curves.py_ecc_points import py_ecc_multiple
from ...kernels import MsmConfig, Piece, batch_add, msm, ntt
from ...kernels.config import as_config
from ...kernels.polynomial.vectors import differences
from ...runtime import Buffer, Device
from ...timeline import Recorder
from .scalars import inner_product, random_scalars

LARGEST_LOG_SIZE = 40


def size_of(log_size: int) -> int:
    """Return 2^log_size. Raise a `ValueError` for anything but a small integer."""
    if not (type(log_size) is int and 0 <= log_size <= LARGEST_LOG_SIZE):
        raise ValueError(
            f"log_size must be an integer from 0 to {LARGEST_LOG_SIZE}, not {log_size!r}"
        )
    return 2**log_size


def group_named(name: str) -> Group:
    if name not in GROUPS:
        raise ValueError(f"unknown group {name!r}: use {', '.join(GROUPS)}")
    return GROUPS[name]


def curve_case(curve: CurveFamily) -> dict[str, str]:
    """Return what a benchmark's case says of its curve, which for the default is nothing."""
    return {"curve": curve.name} if curve.family.prefix else {}


class Inputs(NamedTuple):
    """The four values that determine an MSM's points and scalars."""

    group: str
    log_size: int
    distribution: str
    seed: int

    @property
    def curve(self) -> CurveFamily:
        return family_of(group_named(self.group).curve)

    def case(self) -> dict[str, Any]:
        return {"group": self.group, "log_size": self.log_size, "distribution": self.distribution}


class _Problem:
    """Points on a device, and the check of their sum under the given weights."""

    def __init__(self, group: str, weights: NDArray[Any], seed: int, device: Device) -> None:
        self.points, logarithms = group_named(group).random_bases(len(weights), seed, device=device)
        self.device = device
        self._expected = py_ecc_multiple(self.points.curve, inner_product(logarithms, weights))

    def is_right(self, answer: Point) -> bool:
        return answer.affine == self._expected


class MsmProblem(_Problem):
    """An MSM whose points are on the device. So are its scalars, unless they are `pinned`."""

    def __init__(
        self, inputs: Inputs, device: Device, full_share: float = 0.01, pinned: bool = False
    ) -> None:
        group, log_size, distribution, seed = inputs
        scalars = random_scalars(
            size_of(log_size), distribution, seed, full_share=full_share, curve=inputs.curve
        )
        super().__init__(group, scalars, seed, device)
        self.scalars = (
            device.pinned(scalars.shape, scalars.dtype) if pinned else device.upload(scalars)
        )
        if isinstance(self.scalars, np.ndarray):
            self.scalars[:] = scalars

    def run(self, config: MsmConfig | None, recorder: Recorder | None = None) -> Point:
        return msm(self.points, self.scalars, self.device, config=config, recorder=recorder)

    def drop_tables(self) -> None:
        """Free the fixed-base tables, which live as long as the `Points` object does."""
        self.points = Points(self.points.curve, self.points.buffer)


class BatchAddProblem(_Problem):
    """The sum of a random `share` of some points, with points and selection on the device."""

    def __init__(self, group: str, log_size: int, device: Device, share: float = 0.5) -> None:
        if not 0 <= share <= 1:
            raise ValueError(f"share must be from 0 to 1, not {share}")
        flags = np.random.default_rng(0).random(size_of(log_size)) < share
        super().__init__(group, flags.astype(np.uint16), 0, device)
        self._selected, self.selected_share = device.upload(flags), float(flags.mean())

    def run(self, config: MsmConfig | None, recorder: Recorder | None = None) -> Point:
        return batch_add(self.points, self._selected, self.device, config=config, recorder=recorder)


class NttProblem:
    """A transform of values on the device. Its answer must be the built-in's."""

    def __init__(self, curve: CurveFamily, log_size: int, device: Device) -> None:
        self._field, self._device = curve.Fr, device
        self._values = device.upload(random_scalars(size_of(log_size), curve=curve))
        self._expected = self.run(None)

    def run(self, config: MsmConfig | None, recorder: Recorder | None = None) -> Buffer:
        return ntt(self._values, self._device, field=self._field, config=config, recorder=recorder)

    def is_right(self, answer: Buffer) -> bool:
        """The device compares them, as a download would leave it idle and slow the next call."""
        with self._device.stream() as stream:
            return not differences(stream, self._field, answer, self._expected)


def whole_sum(piece: Piece, inputs: Inputs, device: Device) -> tuple[str, Any, Any]:
    """Return the name, the `run` and the `is_right` of a call that uses what a piece replaces."""
    if piece.replaceable.is_in_fr:
        name, problem = "NTT", NttProblem(inputs.curve, inputs.log_size, device)
    elif piece.replaces == "batch_add":
        name, problem = "batch addition", BatchAddProblem(inputs.group, inputs.log_size, device)
    else:
        name, problem = "MSM", MsmProblem(inputs, device)
    return name, problem.run, problem.is_right


def group_name(group: Group | str) -> str:
    return group.name if isinstance(group, Group) else group


def settings_of(config: MsmConfig | None) -> dict[str, Any]:
    """Return the fields of a config that are not at their defaults."""
    fields = dataclasses.fields(config := as_config(config))
    return {f.name: value for f in fields if (value := getattr(config, f.name)) != f.default}


def described(settings: dict[str, Any]) -> dict[str, Any]:
    """Return settings in a form that a record can hold.

    Pieces also get a digest of their code, since an edited piece keeps its name.
    """
    labels = {name: label(value) for name, value in settings.items()}
    if pieces := settings.get("pieces"):
        pieces = pieces if isinstance(pieces, tuple | list) else [pieces]
        codes = sorted(
            repr((getattr(p, "fingerprint", p), getattr(p, "groups", ()))) for p in pieces
        )
        labels["pieces_digest"] = hashlib.sha256("\0".join(codes).encode()).hexdigest()[:16]
    return labels


def label(value: Any) -> Any:
    """Return one setting as a number, a string, a flag or None. A piece gives its name."""
    if isinstance(value, tuple | list):
        return " + ".join(str(label(item)) for item in value)
    if (
        value is None
        or isinstance(value, str | bool)
        or (type(value) is int and abs(value) < 2**64)
    ):
        return value
    return str(getattr(value, "name", None) or getattr(value, "__name__", value))
