"""A seeded MSM whose answer is known, for experiments that run it under many settings."""

import dataclasses
import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..curves import G1, G2, Group, Point
from ..kernels import MsmConfig, msm
from ..runtime import Device
from ..timeline import Recorder
from .workloads import inner_product, is_multiple_of_generator, random_scalars

GROUPS = {"G1": G1, "G2": G2}


class Inputs(NamedTuple):
    """All that decides an MSM's points and scalars."""

    group: str
    log_size: int
    distribution: str
    seed: int

    def case(self) -> dict[str, Any]:
        return {"group": self.group, "log_size": self.log_size, "distribution": self.distribution}


class MsmProblem:
    """Points and scalars, resident on a device."""

    def __init__(self, inputs: Inputs, device: Device) -> None:
        if inputs.group not in GROUPS:
            raise ValueError(f"unknown group {inputs.group!r}: use G1 or G2")
        if type(inputs.log_size) is not int or not 0 <= inputs.log_size <= 40:
            raise ValueError(f"log_size must be an integer from 0 to 40, not {inputs.log_size!r}")
        count, self.device = 2**inputs.log_size, device
        scalars = random_scalars(count, inputs.distribution, inputs.seed)
        self.points, logarithms = GROUPS[inputs.group].random_bases(
            count, inputs.seed, device=device
        )
        self.scalars, self._logarithm = device.upload(scalars), inner_product(logarithms, scalars)

    def run(self, config: MsmConfig | None, recorder: Recorder | None = None) -> Point:
        return msm(self.points, self.scalars, self.device, config=config, recorder=recorder)

    def drop_tables(self) -> None:
        """They live as long as the `Points` object, and would take the next config's memory."""
        self.points = self.points[:]

    def is_right(self, answer: Point) -> bool:
        return is_multiple_of_generator(answer, self._logarithm)


def group_name(group: Group | str) -> str:
    return group.name if isinstance(group, Group) else group


def settings_of(config: MsmConfig | None) -> dict[str, Any]:
    """The fields that are not at their defaults."""
    if not (config is None or isinstance(config, MsmConfig)):
        raise TypeError(f"expected an MsmConfig or None, not {type(config).__name__}")
    fields = dataclasses.fields(config) if config else ()
    return {field.name: value for field in fields if (value := getattr(config, field.name))}


def described(settings: dict[str, Any]) -> dict[str, Any]:
    """As a record can hold them. A piece keeps its name when it is edited, but not its digest."""
    labels = {name: label(value) for name, value in settings.items()}
    if pieces := settings.get("pieces"):
        pieces = pieces if isinstance(pieces, tuple | list) else [pieces]
        codes = sorted(
            repr((getattr(p, "fingerprint", p), getattr(p, "groups", ()))) for p in pieces
        )
        labels["pieces_digest"] = digest(code.encode() for code in codes)
    return labels


def digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def label(value: Any) -> Any:
    """A setting as a record can hold it. Pieces go by their names."""
    if isinstance(value, tuple | list):
        return " + ".join(str(label(item)) for item in value)
    if (
        value is None
        or isinstance(value, str | bool)
        or (type(value) is int and abs(value) < 2**64)
    ):
        return value
    return str(getattr(value, "name", None) or getattr(value, "__name__", value))
