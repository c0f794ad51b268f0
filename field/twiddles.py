"""The arithmetic of an NTT over Fr, for kernels only.

A *twiddle* is a constant factor of the transform, stored in a form that is quick to multiply by.
A *loose* value is any 256 bits, and stands for its residue modulo r. Butterflies leave their
results loose, which saves most of the comparisons with r. Fr's own operators need values under r.

The *step* m is the largest multiple of r under 2^255. A *term* is a residue from -m to -1, in two's
complement. A butterfly adds and subtracts one.
"""

from collections.abc import Callable
from typing import Any

from ..runtime.kernel import device_function
from ..runtime.memory import Words
from .codegen import known_factor, limbs
from .codegen.lowering import operation, stored_bits, words_of
from .compiled import reinterpreted
from .generic import per_field
from .prime import S

COPIES = 4
"""How many shifted copies of its value a twiddle holds. `known_factor` explains them."""

_SIZE = 32  # the bytes of a scalar


class Twiddle:
    numba_type = Words("Twiddle", COPIES * _SIZE)


def _step(field: Any) -> int:
    return 2**255 - 2**255 % field.modulus.prime


def _operation(result: Any, algorithm: Callable[..., Any], *fixed: Any, arity: int = 1) -> Any:
    return operation(result.numba_type, words_of(algorithm, fixed, _SIZE), arity)


_add = per_field(lambda field: _operation(field, known_factor.wrapping_add, arity=2))
_subtract = per_field(lambda field: _operation(field, known_factor.wrapping_subtract, arity=2))
_plus_step = per_field(lambda field: _operation(field, known_factor.add_constant, _step(field)))
_minus_step = per_field(lambda field: _operation(field, known_factor.add_constant, -_step(field)))


@per_field
def _lowered(field: Any) -> Callable[[Any], Any]:
    """Subtract the step from a loose value if its top bit is set. It is then under 2^256 - m."""
    return _operation(field, known_factor.add_if_top_bit, -_step(field))


@per_field
def reduced(field: Any) -> Callable[[Any], Any]:
    """Return the residue of a loose value, under r."""
    finish = device_function(_operation(field, limbs.reduced, field.modulus, 2**256 - _step(field)))
    return lambda x: finish(_lowered(x))


@per_field
def as_twiddle(field: Any) -> Callable[[Any], Any]:
    """Convert an element to a twiddle. For a field with a user's product, each copy is itself."""
    if field.numba_type.twin_of:
        return operation(Twiddle.numba_type, lambda context, builder, words: words * COPIES)
    return _operation(Twiddle, known_factor.shifted_copies, field.modulus, COPIES)


@per_field
def _signed_product(field: Any) -> Callable[[Any, Any], Any]:
    """Return a loose value times a twiddle, in two's complement and at least -m."""
    if field.numba_type.twin_of:
        first_copy = reinterpreted(field.numba_type)
        return lambda x, twiddle: _minus_step(reduced(x) * first_copy(twiddle))
    return _operation(field, known_factor.signed_product, field.modulus, arity=2)


@device_function
def times(x: S, twiddle: Twiddle) -> S:
    """Return the product of a loose value and a twiddle, as a loose value."""
    return _plus_step(_signed_product(x, twiddle))


@device_function
def _negative(x: S) -> S:
    """Return the term for a signed value of -m or more."""
    while not stored_bits(x, 255, 1):
        x = _minus_step(x)
    return x


@device_function
def as_term(x: S) -> S:
    """Return the term for a loose value."""
    return _negative(_minus_step(_lowered(x)))


@device_function
def term_times(x: S, twiddle: Twiddle) -> S:
    """Return the term for a loose value times a twiddle. It is nearly always negative at once."""
    return _negative(_signed_product(x, twiddle))


@device_function
def sum_and_difference(a: S, term: S) -> tuple[S, S]:
    """Return a loose value plus a term, and minus the term, as loose values."""
    a = _lowered(a)  # Now neither result can overflow.
    return _add(_plus_step(a), term), _subtract(a, term)
