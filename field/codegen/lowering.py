"""Turn operations on field elements into LLVM IR, through Numba intrinsics.

An *intrinsic* is a function that kernels call, and whose body is IR that we emit ourselves.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import types

from ...runtime.memory import I32, I64, intrinsic, on_cuda, pack, unpack
from . import limbs, portable, ptx, x86
from .modulus import Modulus
from .program import Limbs, Program

Emitter = Callable[[Any, Any, list[Any]], list[Any]]
"""A function that takes (context, builder, all operands' words) and emits the result's words."""


@functools.cache
def record(algorithm: Callable[..., Limbs], fixed: tuple[Any, ...], *shape: int) -> Program:
    """Return the `Program` of an algorithm whose first arguments are `fixed`.

    `shape` is the program's arity, size and bits.
    """
    return Program(functools.partial(algorithm, *fixed), *shape)


def words_of(algorithm: Callable[..., Limbs], fixed: tuple[Any, ...], size: int) -> Emitter:
    """Return an emitter that writes a limb algorithm as PTX on CUDA, and as LLVM IR on the CPU."""

    def emit(context: Any, builder: Any, words: list[Any]) -> list[Any]:
        bits = words[0].type.width
        program = record(algorithm, fixed, len(words) * bits // (8 * size), size, bits)
        return (ptx if on_cuda(context) else portable).emit(builder, program, words)

    return emit


def product(modulus: Modulus, squaring: bool = False) -> Emitter:
    """Return an emitter for a sum of products, or a square, in the fastest instructions."""
    general = words_of(limbs.square if squaring else limbs.multiply, (modulus,), modulus.size)

    def emit(context: Any, builder: Any, words: list[Any]) -> list[Any]:
        if on_cuda(context) or not x86.is_available():
            return general(context, builder, words)
        factors = words * 2 if squaring else words
        products = len(factors) * 8 // (2 * modulus.size)
        finish = words_of(limbs.finish, (modulus, products), modulus.size)
        return finish(context, builder, x86.multiply(builder, modulus, factors))

    return emit


def operation(result: Any, emitter: Emitter, arity: int | None = 1) -> Callable[..., Any]:
    """Wrap an emitter as a function that kernels can call. Its result has the Numba type `result`.

    With an `arity` of None, the function takes any number of operands. Numba allows that for a
    plain function, but not for an operator or a method.
    """

    @intrinsic
    def apply(typing_context: Any, operands: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [builder.extract_value(arguments[0], k) for k in range(len(operands))]
            words = emitter(context, builder, [w for v in values for w in unpack(builder, v)])
            if result == types.boolean:
                return builder.icmp_unsigned("!=", words[0], words[0].type(0))
            return pack(builder, context.get_value_type(result), words)

        return result(operands), emit

    return {
        0: lambda: apply(()),
        1: lambda x: apply((x,)),
        2: lambda x, y: apply((x, y)),
        None: lambda *operands: apply(operands),
    }[arity]


def equals_any(*values: int) -> Emitter:
    """Return an emitter that tests whether an element's limbs spell one of these integers."""

    def emit(context: Any, builder: Any, words: list[Any]) -> list[Any]:
        word, outcomes = words[0].type, []
        for value in values:
            limbs = (word(value >> word.width * k & 2**word.width - 1) for k in range(len(words)))
            differences = functools.reduce(builder.or_, map(builder.xor, words, limbs))
            outcomes.append(builder.icmp_unsigned("==", differences, word(0)))
        return [functools.reduce(builder.or_, outcomes)]

    return emit


def constant(element: Any) -> Callable[[], Any]:
    """Return a function that returns `element`, and that works in Python and in kernels."""
    kind, stored = element.numba_type, element.pack([element])

    def emit(context: Any, builder: Any, words: list[Any]) -> list[Any]:
        word = context.get_value_type(kind).element
        return [word(int(limb)) for limb in stored.view(f"<u{word.width // 8}").ravel()]

    def value() -> Any:
        return element

    extending.overload(value, target="generic", strict=False)(lambda: operation(kind, emit, 0))
    return value


@intrinsic
def stored_bits(typing_context: Any, x: Any, first: Any, count: Any) -> Any:
    """Return `count` bits of an element's limbs, from bit `first` up. `count` is at most 32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, first, count = arguments
        words = unpack(builder, value)
        width = words[0].type.width
        index, pair = builder.trunc(builder.udiv(first, I64(width)), I32), ir.IntType(2 * width)
        chosen = pair(0)
        for k, (low, high) in enumerate(zip(words, [*words[1:], words[0].type(0)], strict=True)):
            both = builder.or_(
                builder.shl(builder.zext(high, pair), pair(width)), builder.zext(low, pair)
            )
            chosen = builder.select(builder.icmp_unsigned("==", index, I32(k)), both, chosen)
        shifted = builder.lshr(chosen, builder.zext(builder.urem(first, I64(width)), pair))
        return builder.and_(
            builder.trunc(shifted, I64), builder.sub(builder.shl(I64(1), count), I64(1))
        )

    return types.int64(x, types.int64, types.int64), emit


@intrinsic
def with_bits(typing_context: Any, x: Any, first: Any, value: Any) -> Any:
    """Return x with `value` ORed into its limbs, from bit `first` up. `value` fits 32 bits."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element, first, value = arguments
        words = unpack(builder, element)
        word = words[0].type
        index, pair = builder.udiv(first, I64(word.width)), ir.IntType(2 * word.width)
        shift = builder.zext(builder.urem(first, I64(word.width)), pair)
        shifted = builder.shl(builder.zext(value, pair), shift)
        for step, part in enumerate((shifted, builder.lshr(shifted, pair(word.width)))):
            for k in range(step, len(words)):
                here = builder.icmp_unsigned("==", index, I64(k - step))
                words[k] = builder.or_(
                    words[k], builder.select(here, builder.trunc(part, word), word(0))
                )
        return pack(builder, element.type, words)

    return x(x, types.int64, types.int64), emit


@intrinsic
def signed_wide_product(typing_context: Any, a: Any, b: Any) -> Any:
    """Return a b, for two integers that each fit 32 bits with their sign.

    A GPU has one instruction for that, but its compiler takes three if it knows that b >= 0.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not on_cuda(context):
            return builder.mul(*arguments)
        kind, words = ir.FunctionType(I64, [I32, I32]), [builder.trunc(x, I32) for x in arguments]
        return builder.asm(kind, "mul.wide.s32 $0, $1, $2;", "=l,r,r", words, False)

    return types.int64(types.int64, types.int64), emit


@intrinsic
def stay_a_call(typing_context: Any) -> Any:
    """Keep the calling function from being inlined on the CPU.

    LLVM takes very long to compile a kernel that holds many copies of a multiplication.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if not on_cuda(context):
            builder.function.attributes.add("noinline")

    return types.void(), emit


def reversed_bytes(context: Any, builder: Any, words: list[Any]) -> list[Any]:
    return [builder.bswap(word) for word in reversed(words)]
