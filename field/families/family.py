"""What msmlab must be told about a pairing-friendly curve. It derives everything else.

A *family* is such a curve with all that belongs to it: the fields Fp, Fp2 and Fr, the group G1 on
y^2 = x^3 + b over Fp, and the group G2 on a *twist* of that curve over Fp2 = Fp[u] / (u^2 + 1).
"""

import pkgutil
from dataclasses import dataclass
from typing import Any

Pair = tuple[int, int]


class MixedCurvesError(ValueError, TypeError):
    """Values of two curve families met in one operation."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Family:
    """The constants of one family. An element of Fp2 is given as its pair (c0, c1).

    name: the usual name of the curve.
    prefix: what goes before "G1" or "Fp" in labels. The default family has none.
    aliases: the names that other programs use, in lower case. snarkjs's is first.
    p, r: the prime of the coordinates, and the order of both groups.
    xi, twist_power: G2's curve has b xi^twist_power in the place of b. The power is 1 or -1.
    g1, g2: the coordinates of the generators.
    g1_check, g2_check: numbers of at most 64 bits, whose product is the multiplier of the group's
        endomorphism. A group that is its whole curve has none. curves/checks.py explains.
    generator: the generator of Fr from which most libraries take their roots of unity.
    has_flags: whether points are encoded as Zcash does, with three flags, and not as Ethereum does.
    miller_loop: the length of the loop in curves/pairing.py, or None if arkworks has the pairing.
    pairing_power: the power of the pairing that snarkjs computes in its place, if there is a loop.
        It must be between 0 and r, since the comparison of two pairings uses it too.
    py_ecc: the module of py_ecc that has this curve.
    """

    name: str
    prefix: str
    aliases: tuple[str, ...]
    p: int
    r: int
    b: int
    xi: Pair
    twist_power: int
    g1: Pair
    g2: tuple[Pair, Pair]
    g1_check: tuple[int, ...]
    g2_check: tuple[int, ...]
    generator: int
    has_flags: bool
    miller_loop: int | None = None
    pairing_power: int = 1
    py_ecc: str

    def __post_init__(self) -> None:
        """Refuse constants for which the kernels would give wrong results without any error."""
        p, r, spare_bits = self.p, self.r, -self.p.bit_length() % 64
        assumptions = {
            "p must be 3 modulo 4, so that u^2 + 1 has no root in Fp": p % 4 == 3,
            "the limbs of p must have room for 5p": 5 * p < 1 << p.bit_length() + spare_bits,
            "r must have 254 or 255 bits": r.bit_length() in (254, 255),
            "the embedding degree must be 12": (p**4 - p**2 + 1) % r == 0,
            "-b must not be a cube, so that no point has y = 0": pow(-self.b, (p - 1) // 3, p) != 1,
            "the generator must not be a square": pow(self.generator, r // 2, r) == r - 1,
            "the flags need three spare bits": spare_bits >= 3 or not self.has_flags,
            "our pairing needs a twist_power of -1": self.twist_power < 0 or not self.miller_loop,
        }
        for assumption, holds in assumptions.items():
            if not holds:
                raise ValueError(f"msmlab cannot compute on {self.name}: {assumption}")

    @property
    def identifier(self) -> str:
        """The family's name in Python."""
        return self.name.replace("-", "_")

    def frobenius_multiplier(self, power: int) -> int:
        """Return p^power modulo r, between -r/2 and r/2. curves/curve.py explains its use."""
        return (self.p**power + self.r // 2) % self.r - self.r // 2

    def require(self, other: "Family", theirs: str, ours: str) -> None:
        """Raise unless `other` is this family. The two phrases say what belongs to each."""
        if other is not self:
            raise MixedCurvesError(
                f"cannot combine {theirs} of {other.name} with {ours} of {self.name}"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{__package__}.{self.identifier.lower()}:FAMILY",)

    def __repr__(self) -> str:
        return self.name
