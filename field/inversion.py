"""Inversion in kernels, by Bernstein and Yang's division steps (eprint 2019/266).

An inversion by Fermat's theorem costs over 500 products. This method takes a GPU as long as about
30 do, so a thread can afford one inversion for a short batch of additions.

The method starts from f = p and g = x. Each step adds or subtracts f if g is odd, and then halves
g, until g is 0 and f is +-1. Thirty steps depend only on the low thirty bits of f and g, so they
are gathered into one matrix, which is then applied to the long numbers. The same matrix is applied
modulo p to two more numbers, d and e. That keeps f : g = d : e, so d ends as +-1/x.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types

from ..runtime.kernel import device_function
from ..runtime.memory import Array, Pointer, local_array
from .codegen.lowering import constant, signed_wide_product, stored_bits, with_bits

_BITS = 30  # The bits in a limb, and the steps in a matrix. Only the top limb has a sign.
_MASK = 2**_BITS - 1
_LIMBS = Pointer(types.int32)
_word: Any = np.int32  # A GPU does 64-bit arithmetic at half speed.


@device_function
def _division_steps(delta: int, f: int, g: int) -> tuple[int, int, int, int, int]:
    """Take 30 steps. Return the new delta, and the matrix (u v; q r) of those steps.

    The matrix takes (f, g) to 2^30 times their new values.
    """
    u, v, q, r = _word(1), _word(0), _word(0), _word(1)
    steps = _word(_BITS)  # A loop over a range would count in 64 bits.
    while steps:
        # An odd g has f subtracted if delta is positive, and then the old g becomes f.
        sign = _word(-(g & 1) if delta > 0 else g & 1)
        total = _word(g + sign * f), _word(q + sign * u), _word(r + sign * v)
        if sign < 0:
            delta, f, u, v = _word(-delta), g, q, r
        g, q, r = _word(total[0] >> 1), total[1], total[2]
        delta, u, v, steps = _word(delta + 1), _word(u + u), _word(v + v), _word(steps - 1)
    return delta, u, v, q, r


@device_function
def _dot(u: int, a: int, v: int, b: int) -> int:
    return signed_wide_product(u, a) + signed_wide_product(v, b)


def inverse(field: Any) -> Callable[[Any], Any]:
    """Return a function for kernels that gives 1/x, or 0 if x is 0."""
    prime, radix = field.modulus.prime, field.modulus.radix
    count = prime.bit_length() // _BITS + 1  # Each matrix adds at most p to d and e: 7 bits in all.
    top, size, negated_inverse = count - 1, 4 * count, field.modulus.negated_inverse(_BITS)
    assert prime.bit_length() + 7 <= count * _BITS + 1

    def limbs(value: int) -> Any:
        return np.array([value >> _BITS * k & _MASK for k in range(count)], np.int32)

    # Starting e at radix^2 turns the Montgomery form of x into the Montgomery form of 1/x.
    prime_limbs, start_limbs = limbs(prime), limbs(radix**2 % prime)
    top_weight = constant(field(2 ** (_BITS * top)))

    @device_function
    def transform(a: Array[int], b: Array[int], matrix: tuple[int, ...], modular: bool) -> None:
        """Multiply (a, b) by the matrix and divide by 2^30, in place.

        If `modular` is set, multiples of p are added to make the division exact.
        """
        u, v, q, r = matrix
        sum_a, sum_b = _dot(u, a[0], v, b[0]), _dot(q, a[0], r, b[0])
        fix_a = _word(sum_a * negated_inverse & _MASK) if modular else _word(0)
        fix_b = _word(sum_b * negated_inverse & _MASK) if modular else _word(0)
        sum_a, sum_b = sum_a + fix_a * prime_limbs[0], sum_b + fix_b * prime_limbs[0]
        for k in range(1, count):
            sum_a = (sum_a >> _BITS) + _dot(u, a[k], v, b[k])
            sum_b = (sum_b >> _BITS) + _dot(q, a[k], r, b[k])
            if modular:
                sum_a += signed_wide_product(fix_a, prime_limbs[k])
                sum_b += signed_wide_product(fix_b, prime_limbs[k])
            a[k - 1], b[k - 1] = sum_a & _MASK, sum_b & _MASK
        a[top], b[top] = sum_a >> _BITS, sum_b >> _BITS

    def invert(x: Any) -> Any:
        f, g = local_array(_LIMBS, size), local_array(_LIMBS, size)
        d, e = local_array(_LIMBS, size), local_array(_LIMBS, size)
        x, delta, remaining = x.canonical(), _word(1), 1
        for k in range(count):
            f[k], g[k] = prime_limbs[k], stored_bits(x, _BITS * k, _BITS)
            d[k], e[k] = 0, start_limbs[k]
        while remaining:
            delta, u, v, q, r = _division_steps(delta, _word(f[0]), _word(g[0]))
            transform(f, g, (u, v, q, r), False)
            transform(d, e, (u, v, q, r), True)
            remaining = 0
            for k in range(count):
                remaining |= g[k]
        low, high = x.zero(), with_bits(x.zero(), 0, abs(d[top])) * top_weight()
        for k in range(top):
            low = with_bits(low, _BITS * k, d[k])
        result = low - high if d[top] < 0 else low + high
        return -result if f[top] < 0 else result

    return invert
