"""Let a user's code contain PTX, NVIDIA's assembly language.

An *inline* is some PTX on 32-bit words, together with its *meaning*: a Python function that
computes the same words. A GPU runs the PTX, and everything else runs the meaning. The PTX is only
an attribute of that function, so an inline is frozen, hashed and pickled as any helper is.
"""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import types

from .lockstep import emit_meeting, meet
from .memory import I32, I64, WARP, intrinsic, on_cuda

_MASK = 2**32 - 1
_ARRAY = re.compile(r"(?<![\w.:])\.(?:shared|global)(?=[\s.])[^;]*;")
_COMMENT = re.compile(r"(?s)//[^\n]*|/\*.*?\*/")


class Ptx(NamedTuple):
    """In the `text`, $0, $1... name the `outputs` and then the `inputs`."""

    text: str
    outputs: int
    inputs: int


def ptx(text: str, *, outputs: int = 1, warp: bool = False) -> Callable[[Any], Any]:
    """Decorate the Python meaning of some PTX, in which $0, $1... are the outputs and the inputs.

    With `warp`, the 32 threads run the PTX together. The meaning then takes and returns NumPy
    arrays that have a word for each lane.
    """
    if not (isinstance(text, str) and type(outputs) is int and outputs > 0):
        raise TypeError("ptx takes the text of its instructions, and a positive number of outputs")

    def decorate(meaning: Any) -> Any:
        inputs = len(inspect.signature(meaning).parameters)
        if meaning.__code__.co_argcount != inputs:
            raise TypeError(f"{meaning.__name__} must name each of its words")
        if (highest := max(map(int, re.findall(r"\$(\d+)", text)), default=0)) >= outputs + inputs:
            raise ValueError(
                f"the PTX of {meaning.__name__} uses ${highest}, "
                f"but has only {outputs} outputs and {inputs} inputs"
            )
        # One meaning may serve several texts, so each gets a copy.
        parts = meaning.__code__, meaning.__globals__, meaning.__name__, None, meaning.__closure__
        inline: Any = FunctionType(*parts)
        inline.inline_ptx = Ptx(text, outputs, inputs)
        return of_whole_warp(inline) if warp else inline

    return decorate


def is_inline(value: Any) -> bool:
    return inspect.isfunction(value) and hasattr(value, "inline_ptx")


def of_whole_warp(function: Any) -> Any:
    """Mark a function that all the threads of a warp must call together."""
    function.needs_whole_warp = True
    return function


def needs_whole_warp(value: Any) -> bool:
    return inspect.isfunction(value) and hasattr(value, "needs_whole_warp")


def evaluate(inline: Any, lanes: Sequence[Sequence[int]]) -> list[list[int]]:
    """Return each lane's outputs from its inputs, by the meaning. A warp's inline needs all 32."""
    outputs = inline.inline_ptx.outputs

    def listed(result: Any) -> Any:
        if len(words := [result] if outputs == 1 else list(result)) != outputs:
            raise TypeError(f"{inline.__name__} must return {outputs} words, not {len(words)}")
        return words

    lanes = [[int(word) & _MASK for word in words] for words in lanes]
    if not needs_whole_warp(inline):
        return [[int(word) & _MASK for word in listed(inline(*words))] for words in lanes]
    columns = listed(inline(*np.array(lanes, np.int64).T))
    return (np.array([np.broadcast_to(c, WARP) for c in columns], np.int64).T & _MASK).tolist()


def with_arrays_declared_once(module: str) -> str:
    """Move the inlines' shared and global arrays to the top of a module's PTX.

    The compiler copies an inline's text to every call, and each copy would have its own arrays.
    """
    declarations: dict[str, None] = {}

    def without_arrays(inline: re.Match[str]) -> str:
        code = _COMMENT.sub("", inline[0])
        if not (arrays := _ARRAY.findall(code)):
            return inline[0]
        declarations.update(dict.fromkeys(arrays))
        return _ARRAY.sub("", code)

    module = re.sub(r"(?s)// begin inline asm.*?// end inline asm", without_arrays, module)
    head, size, rest = module.partition(".address_size 64")
    return "\n".join([head + size, *declarations]) + rest


def assembly(builder: Any, text: str, words: list[Any], outputs: int, joint: bool) -> list[Any]:
    """Emit PTX on words. The compiler neither moves nor drops it if a warp runs it `joint`ly."""
    result = ir.LiteralStructType([I32] * outputs) if outputs > 1 else I32
    constraints = ",".join(["=&r"] * outputs + ["r"] * len(words))
    code = ir.InlineAsm(ir.FunctionType(result, [I32] * len(words)), text, constraints, joint)
    value = builder.call(code, words, attrs=("convergent",) * joint)
    return [builder.extract_value(value, k) for k in range(outputs)] if outputs > 1 else [value]


def callable_inline(inline: Any) -> Callable[..., Any]:
    """Return the function that Python and kernels call. The meaning must be compilable."""
    (text, outputs, inputs), joint = inline.inline_ptx, needs_whole_warp(inline)
    result = types.UniTuple(types.int64, outputs) if outputs > 1 else types.int64
    operation: Any = functools.partial(evaluate, inline)
    operation.__name__ = inline.__name__

    def emit_words(context: Any, builder: Any, words: list[Any]) -> list[Any]:
        if on_cuda(context):
            return assembly(builder, f"{{\n{text}\n}}", words, outputs, joint)
        if joint:
            return emit_meeting(context, builder, operation, words, outputs)
        kinds = types.Tuple([types.int64] * inputs)
        wide = context.make_tuple(builder, kinds, [builder.zext(word, I64) for word in words])
        # Numba remembers a function by its code and closure. Passed alone, a meaning that differed
        # only in its globals would be taken for an earlier one.
        value = context.compile_internal(builder, lambda x: inline(*x), result(kinds), [wide])
        parts = (
            [builder.extract_value(value, k) for k in range(outputs)] if outputs > 1 else [value]
        )
        return [builder.trunc(part, I32) for part in parts]

    @intrinsic
    def apply(typing_context: Any, operands: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = (builder.extract_value(arguments[0], k) for k in range(inputs))
            wide = (
                context.cast(builder, value, kind, types.int64)
                for value, kind in zip(values, operands, strict=True)
            )
            words = emit_words(context, builder, [builder.trunc(value, I32) for value in wide])
            words = [builder.zext(word, I64) for word in words]
            return context.make_tuple(builder, result, words) if outputs > 1 else words[0]

        return result(operands), emit

    def call(*operands: Any) -> Any:
        words = meet(operation, operands) if joint else operation([operands])[0]
        return tuple(words) if outputs > 1 else words[0]

    def choose(*operands: Any) -> Any:
        are_words = all(isinstance(kind, types.Integer | types.Boolean) for kind in operands)
        return (lambda *words: apply(words)) if are_words and len(operands) == inputs else None

    call.__name__ = call.__qualname__ = inline.__name__
    vars(call).update(emit_words=emit_words)
    extending.overload(call, target="generic", strict=False)(choose)
    return call
