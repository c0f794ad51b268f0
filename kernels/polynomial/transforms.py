"""Number-theoretic transforms (NTTs): between a polynomial's coefficients and its values.

The values are those at the n-th roots of unity in Fr or, on a *coset*, at those roots times a
constant *shift*.
"""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from ...field import Fr
from ...field.prime import S, ScalarField, from_limbs
from ...runtime import Device, get_device
from ...runtime.device import Buffer, Stream
from ...runtime.discovery import as_array
from ...timeline import Recorder
from ..config import MsmConfig, as_config
from ..inputs import as_scalar_rows, as_scalars, is_batch
from ..pieces import TRANSFORM, Piece, pieces_for
from .contract import OwnTransform
from .passes import BitReversed, Transform
from .vectors import multiply_entries, weighted_sum


def root_of_unity(size: int, generator: S) -> S:
    """Return generator^((r - 1) / size)."""
    order, adicity = generator.modulus.prime - 1, generator.modulus.two_adicity
    if size < 1 or size & (size - 1) or size > 2**adicity:
        raise ValueError(
            f"a transform's length must be a power of two up to 2^{adicity}, not {size}"
        )
    if generator ** (order // 2) != -generator.one():
        raise ValueError(f"{int(generator)} is a square modulo r, so it gives no primitive root")
    return generator ** (order // size)


class AnyTransform:
    """A `Transform` with these arguments, in a version for the pieces of each call's config."""

    def __init__(
        self, device: Device, size: int, root: S, order: BitReversed, **scalings: S
    ) -> None:
        self._device, self._size, self._field = device, size, type(root)
        self._built_in = Transform(device, size, root, order, pieces=(), **scalings)

        @functools.lru_cache(maxsize=2)
        def version(pieces: tuple[Piece, ...]) -> Transform | OwnTransform:
            kind = OwnTransform if TRANSFORM in pieces_for(type(root), pieces) else Transform
            return kind(device, size, root, order, pieces=pieces, **scalings)

        self._version = version

    def under(self, config: MsmConfig | None) -> Transform | OwnTransform:
        """Return the version for a config. Its pieces are checked, and its tables built, once."""
        if not (config and (pieces := pieces_for(self._field, config.pieces))):
            return self._built_in
        config.check_transform(self._field, self._device, self._size)
        return self._version(tuple(pieces.values()))

    def __call__(
        self, stream: Stream, source: Buffer, target: Buffer, config: MsmConfig | None = None
    ) -> None:
        version: Any = self.under(config)
        stream.keep(version)  # A call with other pieces may drop it before the GPU has run it.
        version(stream, source, target)


def evaluation(device: Device, size: int, root: S, shift: S, order: BitReversed) -> AnyTransform:
    """Return the transform from coefficients to the values at shift * root^i."""
    return AnyTransform(device, size, root, order, before=shift)


def interpolation(device: Device, size: int, root: S, shift: S, order: BitReversed) -> AnyTransform:
    """Return the transform from the values at shift * root^i to coefficients."""
    scale = type(root)(size).inverse()
    return AnyTransform(device, size, root.inverse(), order, after=shift.inverse(), scale=scale)


class Coset:
    """Turns a polynomial's values at root^i into its values at shift * root^i."""

    def __init__(self, device: Device, size: int, root: S, shift: S) -> None:
        self._interpolate = interpolation(device, size, root, root.one(), "output")
        self._evaluate = evaluation(device, size, root, shift, "input")

    def extend(
        self, stream: Stream, values: Buffer, out: Buffer, config: MsmConfig | None = None
    ) -> None:
        """Write the values on the coset to `out`, which may be `values`. Missing ones are zero."""
        self._interpolate(stream, values, out, config)
        self._evaluate(stream, out, out, config)


class Quotient:
    """Divides a b - c by X^n - 1, for polynomials such that a b = c at every root^i.

    On the coset X^n is the constant shift^n. So interpolating a b there gives a b modulo
    X^n - shift^n, which is c + (shift^n - 1) h for the quotient h. That is why c need not be
    extended to the coset.
    """

    def __init__(self, device: Device, size: int, root: S, shift: S) -> None:
        self._from_coset = interpolation(device, size, root, shift, "neither")
        self._from_roots = interpolation(device, size, root, root.one(), "neither")
        self._weight = (shift**size - root.one()).inverse().from_montgomery()

    def __call__(
        self, stream: Stream, a: Buffer, b: Buffer, c: Buffer, config: MsmConfig | None = None
    ) -> None:
        """Overwrite `a` with the quotient's coefficients, as plain limbs, and `b` with garbage.

        `a` and `b` hold values on the coset. `c` holds the values at root^i, of which missing ones
        are zero, and is only read. All three are in Montgomery form.
        """
        multiply_entries[type(self._weight)](stream, len(a), a, b, a)
        self._from_coset(stream, a, b, config)
        self._from_roots(stream, c, a, config)
        weighted_sum(stream, a, -self._weight, b, self._weight)


@functools.lru_cache(maxsize=4)
def _transform_for(
    device: Device, size: int, generator: S, shift: S, inverse: bool, bit_reversed: bool
) -> AnyTransform:
    root = root_of_unity(size, generator)
    if shift.is_zero():
        raise ValueError("a coset's shift cannot be zero")
    if inverse:
        return interpolation(device, size, root, shift, "input" if bit_reversed else "neither")
    return evaluation(device, size, root, shift, "output" if bit_reversed else "neither")


def ntt(
    values: Any,
    device: str | Device = "auto",
    *,
    field: type[ScalarField] = Fr,
    inverse: bool = False,
    coset: int = 1,
    generator: int | None = None,
    bit_reversed: bool = False,
    config: MsmConfig | None = None,
    recorder: Recorder | None = None,
) -> Any:
    """Return a polynomial's values at coset * w^i from its n coefficients, or do the inverse.

    w is generator^((r - 1) / n), and the generator is by default the usual one of the `field`. With
    `bit_reversed`, the values (not the coefficients) are in bit-reversed order. A batch of k
    polynomials, as k lists or as limbs of shape (k, n, 8), is transformed at once. Integers give
    lists of integers, NumPy limbs give NumPy limbs, and a device array gives a new `Buffer`. Of a
    `config`, only the pieces count. The work is recorded as the stage "ntt".
    """
    if not (isinstance(field, type) and issubclass(field, ScalarField)):
        raise TypeError(f"field must be the Fr of a curve, such as BN254.Fr, not {field!r:.60}")
    given = as_array(values)
    if isinstance(values, np.ndarray) and (values.dtype, values.shape[1:]) == (np.int64, (4,)):
        raise ValueError(
            "an int64 array of shape (k, 4) could be k scalars or k polynomials: "
            "pass values.view(np.uint64) for limbs, or values.tolist() for polynomials"
        )
    batched, device = is_batch(values), get_device(device)
    limbs, count = as_scalar_rows(values, field) if batched else (as_scalars(values, field), 1)
    size = len(limbs) // count if count else np.shape(values)[1]
    generator = field.family.generator if generator is None else generator
    transform = _transform_for(device, size, field(generator), field(coset), inverse, bit_reversed)
    transform = transform.under(as_config(config))
    shape = (count, size, 8) if batched else (size, 8)
    with device.stream(recorder) as stream:
        source, target = stream.fetch(limbs), stream.empty(limbs.shape)
        with stream.stage("ntt"):
            transform(stream, source, target)
    if isinstance(limbs, Buffer):
        return replace(target, shape=shape) if batched else target
    if given is not None and len(given.shape) > 1:
        return target.numpy().reshape(shape).view(given.dtype)
    rows = [from_limbs(row, 32) for row in target.numpy().reshape(count, size, 8)]
    return rows if batched else rows[0]
