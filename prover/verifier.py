"""Checking a proof. The pairing is arkworks's; we decode and count all that it is given."""

import operator
from collections.abc import Iterable
from typing import Any

from py_arkworks_bls12381 import GT, G1Point, G2Point

from ..curves import G1, G2, Point
from ..curves.checks import InvalidPointError
from ..curves.group import Group
from ..field import R
from ..kernels import msm
from .keys import Proof, ProvingKey, VerifyingKey


def verify(key: VerifyingKey | ProvingKey, public: Iterable[int], proof: Proof) -> bool:
    """Whether e(A, B) = e(alpha, beta) e(sum public[i] ic[i], gamma) e(C, delta).

    The wrong number of public inputs, one outside [0, r), or a point of the proof outside its
    group raises ValueError.
    """
    key = key.verifying_key if isinstance(key, ProvingKey) else key
    inputs = [operator.index(value) for value in public]
    if len(inputs) != key.public_count:
        raise ValueError(f"the key takes {key.public_count} public inputs, not {len(inputs)}")
    for index, value in enumerate(inputs):
        if not 0 <= value < R:
            raise ValueError(f"public input {index} is not between 0 and r - 1")
    for name, point, group in (("A", proof.a, G1), ("B", proof.b, G2), ("C", proof.c, G1)):
        _require_member(f"the proof's {name}", point, group)
    weighted = msm(key.ic, [1, *inputs], "cpu")
    left: list[Any] = [-proof.a, key.alpha, weighted, proof.c]
    right: list[Any] = [proof.b, key.beta, key.gamma, key.delta]
    return GT.pairing_check(
        [G1Point.from_compressed_bytes(point.to_bytes()) for point in left],
        [G2Point.from_compressed_bytes(point.to_bytes()) for point in right],
    )


def _require_member(name: str, point: Point, group: Group) -> None:
    """Compression drops y, so arkworks alone would take a wrong y of the right sign."""
    if not isinstance(point, Point) or point.curve != group.curve:
        raise ValueError(f"{name} is not a {group.name} point")
    try:
        group.from_bytes(point.to_bytes(compressed=False), compressed=False)
    except InvalidPointError as error:
        raise ValueError(f"{name} {error.cause}") from None
