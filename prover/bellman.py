"""bellman's and bellperson's files: .params, .vk and 192-byte proofs.

They have no magic word or version. Counts are big-endian, and points are in the Zcash encoding.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..curves import G1, G2, Group, Point, Points, encoding
from ..curves.checks import InvalidPointError
from ..runtime import Device, get_device
from ..runtime.device import Stream
from ..timeline.atomic import write_atomically
from .files import Cursor, FilePath, check_in_chunks, naming, progress_bar
from .keys import Proof, ProvingKey, VerifyingKey, require_finite

PROOF_SIZE = 192
_CHUNK = 2**20  # points encoded at once
_EXPORTED = "if snarkjs exported this file, use the .zkey"
_HEAD = {
    "alpha_1": G1,
    "beta_1": G1,
    "beta_2": G2,
    "gamma_2": G2,
    "delta_1": G1,
    "delta_2": G2,
}
_QUERIES = {"H": G1, "L": G1, "A": G1, "B1": G1, "B2": G2}


def read_verifying_key(data: NDArray[np.uint8]) -> VerifyingKey:
    """From a .vk file, or from the start of a .params file."""
    return _read_head(Cursor(data, "the file"), True, get_device("cpu"))[0]


def read_key(data: NDArray[np.uint8], check_subgroup: bool, device: Device) -> ProvingKey:
    """Bytes after the last point are a ceremony's transcript, and are passed over."""
    file = Cursor(data, "the file")
    verifying_key, beta_g1, delta_g1 = _read_head(file, check_subgroup, device)
    if not file.left:
        raise ValueError("this is a verifying key, not a proving key")
    encoded = {name: _take_points(file, group) for name, group in _QUERIES.items()}
    with progress_bar(sum(map(len, encoded.values()))) as bar:
        points = {}
        for name, group in _QUERIES.items():
            with naming(name):
                points[name] = _decode(encoded[name], group, check_subgroup, device, bar)
    h = points.pop("H")
    if (len(h) + 1).bit_count() != 1:
        raise ValueError(f"H has {len(h):,} points, which is not one less than a power of two")
    if len(points["B1"]) != len(points["B2"]):
        raise ValueError(
            f"B has {len(points['B1']):,} points in G1 but {len(points['B2']):,} in G2"
        )
    for name in ("A", "B1", "B2"):
        if (encoded[name][:, 0] & encoding.INFINITY).any():
            raise ValueError(
                f"{name} holds the point at infinity, which bellman leaves out: {_EXPORTED}"
            )
    wires = len(verifying_key.ic) + len(points["L"])
    return ProvingKey(verifying_key, wires, len(h) + 1, beta_g1, delta_g1, points, h, None)


def read_proof(data: bytes) -> Proof:
    if len(data) != PROOF_SIZE:
        raise ValueError(f"this is not JSON, and has {len(data):,} bytes where a proof has 192")
    parts = (("A", G1, data[:48]), ("B", G2, data[48:144]), ("C", G1, data[144:]))
    return Proof(*(_point(f"the proof's {name}", group, part, True) for name, group, part in parts))


def save_key(path: FilePath, key: ProvingKey) -> None:
    """Write a key of bellman's kind as a .params file."""
    write_atomically(
        path, _encoded(key, [key.h, *(key.queries[name] for name in list(_QUERIES)[1:])])
    )


def save_verifying_key(path: FilePath, key: ProvingKey) -> None:
    """Write the .vk file of a key of bellman's kind."""
    write_atomically(path, _encoded(key, []))


def _encoded(key: ProvingKey, queries: list[Points]) -> Iterator[bytes]:
    if key.snarkjs:
        raise ValueError("a snarkjs key has other roots of unity, and cannot be saved as bellman's")
    vk = key.verifying_key
    for point in (vk.alpha, key.beta_g1, vk.beta, vk.gamma, key.delta_g1, vk.delta):
        yield point.to_bytes(compressed=False)
    for points in (vk.ic, *queries):
        yield len(points).to_bytes(4, "big")
        for first in range(0, len(points), _CHUNK):
            yield points[first : first + _CHUNK].to_bytes(compressed=False)


def _read_head(file: Cursor, subgroup: bool, device: Device) -> tuple[VerifyingKey, Point, Point]:
    alpha, beta_g1, beta, gamma, delta_g1, delta = (
        require_finite(name, _point(name, group, file.take(_size(group)).tobytes(), False))
        for name, group in _HEAD.items()
    )
    with naming("IC"):
        ic = _decode(_take_points(file, G1), G1, subgroup, device, None)
        if not len(ic):
            raise ValueError("there is no point for the constant one")
    return VerifyingKey(alpha, beta, gamma, delta, ic), beta_g1, delta_g1


def _size(group: Group) -> int:
    return encoding.point_size(group.curve, compressed=False)


def _point(name: str, group: Group, data: bytes, compressed: bool) -> Point:
    try:
        return group.from_bytes(data, compressed)[0]
    except InvalidPointError as error:
        raise ValueError(f"{name} {error.cause}") from None


def _take_points(file: Cursor, group: Group) -> NDArray[np.uint8]:
    count = int.from_bytes(file.take(4).tobytes(), "big")
    return file.take(count * _size(group)).reshape(count, _size(group))


def _decode(
    rows: NDArray[np.uint8], group: Group, subgroup: bool, device: Device, bar: Any
) -> Points:
    """On `device`, a chunk at a time, into host memory."""
    limbs = np.empty((len(rows), 2 * group.curve.words), np.uint32)

    def decode(stream: Stream, chunk: slice) -> None:
        decoded = encoding.decode(stream, group.curve, rows[chunk].ravel(), False, subgroup)
        stream.download(decoded, limbs[chunk])

    try:
        check_in_chunks(len(rows), device, bar, decode)
    except InvalidPointError as error:
        if rows[error.index].any():
            raise
        raise ValueError(f"point {error.index} is all zeros: {_EXPORTED}") from None
    with get_device("cpu").stream() as stream:
        return Points(group.curve, stream.fetch(limbs))
