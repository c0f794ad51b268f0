"""The binary files of circom and snarkjs: .zkey, .r1cs and .wtns."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..curves import Points, checks
from ..curves.curve import G1_CURVE, G2_CURVE, Curve
from ..field import P, R
from ..field.prime import to_limbs
from ..kernels.sparse import SparseMatrix
from ..kernels.transforms import TWO_ADICITY
from ..runtime import Device, get_device
from ..runtime.device import Stream
from .circuit import Circuit, Entries
from .files import Cursor, FilePath, check_in_chunks, map_file, naming, progress_bar
from .keys import ProvingKey, SnarkjsCircuit, VerifyingKey, require_finite

_KINDS = {b"zkey": "a .zkey proving key", b"wtns": "a .wtns witness", b"r1cs": "an .r1cs circuit"}
_VERSIONS = {b"r1cs": 1, b"zkey": 1, b"wtns": 2}
_BN254_PRIMES = (
    0x30644E72E131A029B85045B68181585D97816A916871CA8D3C208C16D87CFD47,
    0x30644E72E131A029B85045B68181585D2833E84879B9709143E1F593F0000001,
)
_GROTH16 = 1
_ENTRY = np.dtype([("matrix", "<u4"), ("row", "<u4"), ("wire", "<u4"), ("value", "<u4", 8)])
_TERM = np.dtype([("wire", "<u4"), ("value", "<u4", 8)])
_HEADER_POINTS = {
    "alpha_1": G1_CURVE,
    "beta_1": G1_CURVE,
    "beta_2": G2_CURVE,
    "gamma_2": G2_CURVE,
    "delta_1": G1_CURVE,
    "delta_2": G2_CURVE,
}


def load_witness(path: FilePath) -> NDArray[np.uint32]:
    """A .wtns file as an array of your own: a row of eight 32-bit limbs for each wire."""
    with naming(path):
        file = _Container(map_file(path), b"wtns")
        header, body = file.section(1), file.section(2)
        _expect_prime(header, R)
        values = body.array(header.integer(), ("<u4", 8))
        body.finish()
        _expect_reduced(values, "value")
        return values.copy()


def load_circuit(path: FilePath) -> Circuit:
    """circom's .r1cs file."""
    with naming(path):
        file = _Container(data := map_file(path), b"r1cs")
        if file.has(4) or file.has(5):
            raise ValueError("this circuit has custom gates, which Groth16 cannot prove")
        header, body = file.section(1), file.section(2)
        _expect_prime(header, R)
        wires, outputs, inputs, _, _ = (header.integer(size) for size in (4, 4, 4, 4, 8))
        constraints = header.integer()
        if file.has(3) and file.section(3).left != 8 * wires:
            raise ValueError(f"section 3 does not have a label for each of {wires:,} wires")
        if wires > len(data):  # with no labels, nothing else bounds the memory that they take
            raise ValueError(f"a file of {len(data):,} bytes cannot describe {wires:,} wires")
        combinations = [body.array(body.integer(), _TERM) for _ in range(3 * constraints)]
        body.finish()
        sides = [_entries(combinations[side::3]) for side in range(3)]
        return Circuit.from_entries(wires, outputs + inputs, constraints, sides)


def _entries(combinations: list[NDArray[Any]]) -> Entries:
    terms = np.frombuffer(b"".join(combinations), _TERM)  # pyright: ignore[reportArgumentType]
    _expect_reduced(terms["value"], "coefficient")
    rows = np.repeat(np.arange(len(combinations)), [len(c) for c in combinations] or 0)
    return Entries(rows, terms["wire"].astype(np.int64), terms["value"])


def has_magic(data: NDArray[np.uint8]) -> bool:
    return data[:4].tobytes() in _KINDS


def read_key(data: NDArray[np.uint8], check_subgroup: bool, checker: Device) -> ProvingKey:
    def points(section: Cursor, name: str, curve: Curve, count: int) -> NDArray[Any]:
        limbs = section.array(count, ("<u4", 2 * curve.words))
        with naming(name):
            check = functools.partial(_check, curve, limbs, check_subgroup)
            check_in_chunks(count, checker, bar, check)
        return limbs

    def whole(number: int, name: str, curve: Curve, count: int) -> NDArray[Any]:
        section = file.section(number)
        limbs = points(section, f"section {number} ({name})", curve, count)
        section.finish()
        return limbs

    def query(
        number: int, name: str, curve: Curve, first_wire: int = 0
    ) -> tuple[Points, NDArray[Any]]:
        limbs = whole(number, name, curve, wires - first_wire)
        finite = np.flatnonzero(limbs.any(axis=1))  # often under half of B, and no use to an MSM
        return _host_points(curve, limbs[finite]), (finite + first_wire).astype(np.uint32)

    file = _Container(data, b"zkey")
    header, (wires, public, domain) = _read_header(file)
    with progress_bar(4 * wires + domain + len(_HEADER_POINTS)) as bar:
        alpha, beta_g1, beta, gamma, delta_g1, delta = (
            require_finite(name, _host_points(curve, points(header, name, curve, 1))[0])
            for name, curve in _HEADER_POINTS.items()
        )
        header.finish()
        ic = _host_points(G1_CURVE, whole(3, "IC", G1_CURVE, public + 1))
        h = _host_points(G1_CURVE, whole(9, "H", G1_CURVE, domain))
        queries = {
            "L": query(8, "C", G1_CURVE, public + 1),
            "A": query(5, "A", G1_CURVE),
            "B1": query(6, "B in G1", G1_CURVE),
            "B2": query(7, "B in G2", G2_CURVE),
        }
    matrices = tuple(_read_matrices(file.section(4), wires, domain))
    circuit = SnarkjsCircuit(matrices, {name: places for name, (_, places) in queries.items()})
    bases = {name: finite for name, (finite, _) in queries.items()}
    verifying_key = VerifyingKey(alpha, beta, gamma, delta, ic)
    return ProvingKey(verifying_key, wires, domain, beta_g1, delta_g1, bases, h, circuit)


class _Container:
    """A magic word, a version, and numbered sections in any order."""

    def __init__(self, data: NDArray[np.uint8], magic: bytes) -> None:
        if not len(data):
            raise ValueError("the file is empty")
        if (found := data[:4].tobytes()) != magic:
            what = f"is {_KINDS[found]}, not" if found in _KINDS else "is not"
            raise ValueError(f"this {what} {_KINDS[magic]}")
        file = Cursor(data[4:], "the file")
        if (version := file.integer()) > _VERSIONS[magic]:
            raise ValueError(f"format version {version} is newer than {_VERSIONS[magic]}")
        self._sections: dict[int, NDArray[np.uint8]] = {}
        for _ in range(file.integer()):
            number = file.integer()
            if number in self._sections:
                raise ValueError(f"section {number} appears twice")
            self._sections[number] = file.take(file.integer(8))

    def has(self, number: int) -> bool:
        return number in self._sections

    def section(self, number: int) -> Cursor:
        if number not in self._sections:
            raise ValueError(f"section {number} is missing")
        return Cursor(self._sections[number], f"section {number}")


def _check(curve: Curve, limbs: NDArray[Any], subgroup: bool, stream: Stream, rows: slice) -> None:
    checks.check(stream, curve, stream.fetch(limbs[rows]), subgroup)


def _read_header(file: _Container) -> tuple[Cursor, tuple[int, int, int]]:
    """The header, read as far as its points, and its counts of wires, public inputs and rows."""
    first = file.section(1)
    if (protocol := first.integer()) != _GROTH16:
        raise ValueError(f"this key is for protocol {protocol}, not Groth16")
    first.finish()
    header = file.section(2)
    _expect_prime(header, P)
    _expect_prime(header, R)
    wires, public, domain = header.integer(), header.integer(), header.integer()
    if public >= wires:
        raise ValueError(f"{wires} wires cannot hold the constant one and {public} public inputs")
    if domain.bit_count() != 1 or domain >= 2**TWO_ADICITY:
        raise ValueError(f"the domain's size, {domain}, is not a power of two")
    return header, (wires, public, domain)


def _read_matrices(section: Cursor, wires: int, domain: int) -> list[SparseMatrix]:
    entries = section.array(section.integer(), _ENTRY)
    section.finish()
    with naming("section 4 (coefficients)"):
        for column, limit in (("matrix", 2), ("row", domain), ("wire", wires)):
            if len(bad := np.flatnonzero(entries[column] >= limit)):
                found = entries[column][bad[0]]
                raise ValueError(f"entry {bad[0]} names {column} {found}, but there are {limit}")
        _expect_reduced(entries["value"], "entry")
    parts = (entries[entries["matrix"] == which] for which in (0, 1))
    cpu = get_device("cpu")
    return [SparseMatrix.from_entries(cpu, domain, p["row"], p["wire"], p["value"]) for p in parts]


def _expect_prime(header: Cursor, prime: int) -> None:
    found = header.integer(min(header.integer(), 64))
    if found != prime:
        curve = "BN254" if found in _BN254_PRIMES else "another curve"
        raise ValueError(f"this file is for {curve}, not BLS12-381: give circom --prime bls12381")


def _expect_reduced(values: NDArray[Any], what: str) -> None:
    largest = to_limbs([R - 1], 32)[0]
    undecided, over = np.flatnonzero(values[:, -1] >= largest[-1]), []
    for k in reversed(range(8)):
        limbs = values[undecided, k]
        over += undecided[limbs > largest[k]][:1].tolist()
        undecided = undecided[limbs == largest[k]]
    if over:
        raise ValueError(f"{what} {min(over)} is r or more")


def _host_points(curve: Curve, limbs: NDArray[Any]) -> Points:
    return Points(curve, get_device("cpu").upload(limbs))
