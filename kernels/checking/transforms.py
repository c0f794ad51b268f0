"""Check a user's NTT, or an NTT that multiplies with a user's product."""

import copy
import functools
import importlib
import random
from typing import Any

import numpy as np

from ...curves.curve import Curve
from ...curves.py_ecc_points import py_ecc_module
from ...field.prime import ScalarField
from ...runtime import Buffer, Device
from ...runtime.device import Stream
from ..pieces import TRANSFORM, Cases, Piece
from ..polynomial.passes import Transform
from ..polynomial.transforms import root_of_unity
from ..polynomial.vectors import differences, powers
from ..verdicts import Fault

_MOST_EVALUATED = 64  # values. The built-in NTT checks all the values of a longer transform.


def transform_cases(piece: Piece, curve: Curve, device: Device, size: int | None = None) -> Cases:
    """Return the general cases or, given a `size`, one transform of that size."""
    field, r = curve.scalar_field, curve.family.r
    if size:
        return {f"{size} values": functools.partial(_against_built_in, piece, field, device, size)}
    rng = random.Random(0)
    samples = {f"{n} random values": [rng.randrange(r) for _ in range(n)] for n in (2, 4, 64, 2048)}
    samples["values at the edges"] = [0, 1, r - 1, r - 1, r // 2, r // 2 + 1, 0, r - 2]
    check = functools.partial(_against_py_ecc, piece, field, device)
    return {case: functools.partial(check, values) for case, values in samples.items()}


def _built_in(
    stream: Stream, given: Buffer, root: ScalarField, pieces: tuple[Piece, ...] = ()
) -> Buffer:
    transform = Transform(stream.device, len(given), root, "output", pieces=pieces)
    transform(stream, given, out := stream.empty(given.shape))
    stream.synchronize()  # The tables are freed with the transform.
    return out


def _results(piece: Any, stream: Stream, given: Buffer, root: ScalarField) -> list[Buffer]:
    """Return the bit-reversed transform, once with guarded arrays if the piece is a kernel."""
    size, results = len(given), []
    if piece.replaces != TRANSFORM:
        return [_built_in(stream, given, root, (piece,))]
    for guarded in (True, False):
        (runner := copy.copy(piece)).guarded = guarded
        results.append(stream.copy(given))
        runner.queue(stream, type(root), results[-1], roots := powers(stream, root, size // 2))
        if differences(stream, type(root), roots, powers(stream, root, size // 2)):
            raise Fault("it overwrites the roots", {"count": size})
    return results


def _against_py_ecc(piece: Piece, field: Any, device: Device, coefficients: list[int]) -> int:
    """Evaluate the polynomial by Horner's rule, in py_ecc's field of r elements."""
    fields = importlib.import_module("py_ecc.fields.optimized_field_elements")
    order = py_ecc_module(field.family).curve_order
    theirs, size = type("Scalar", (fields.FQ,), {"field_modulus": order}), len(coefficients)
    root, levels = root_of_unity(size, field(field.family.generator)), size.bit_length() - 1
    with device.stream() as stream:
        given = stream.copy(field.pack(map(field, coefficients)))
        results = [stream.download(result) for result in _results(piece, stream, given, root)]
    for k in range(0, size, 1 if size <= _MOST_EVALUATED else size // 8 + 1):
        exponent = int(f"{k:0{levels}b}"[::-1], 2)
        point, value = theirs(int(root)) ** exponent, theirs(0)
        for coefficient in reversed(coefficients):
            value = value * point + coefficient
        for result in results:
            if not np.array_equal(result[k : k + 1], field.pack([field(value.n)])):
                what = f"values[{k}] is not the polynomial's value at root^{exponent}"
                inputs = {"values": coefficients, "root": root}
                raise Fault(what, inputs, field(value.n), *field.unpack(result[k]))
    return size if size <= _MOST_EVALUATED else _against_built_in(piece, field, device, size)


def _against_built_in(piece: Piece, field: Any, device: Device, size: int) -> int:
    root = root_of_unity(size, field(field.family.generator))
    with device.stream() as stream:
        right = _built_in(stream, given := powers(stream, field(3) ** 999, size), root)
        for result in _results(piece, stream, given, root):
            if wrong := differences(stream, field, result, right):
                raise Fault(f"{wrong} of them differ from the built-in NTT's", {"count": size})
    return size
