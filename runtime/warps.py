"""Let the threads of a warp exchange values, on a GPU and in the CPU's imitation of one."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import types

from .inline_ptx import assembly, of_whole_warp
from .lockstep import emit_meeting, imitated_lane, meet
from .memory import I32, I64, WARP, from_words, intrinsic, on_cuda, to_words

_SHUFFLE = "shfl.sync.idx.b32 $0, $1, $2, 31, -1;"
_BALLOT = "{ .reg .pred set; setp.ne.u32 set, $1, 0; vote.sync.ballot.b32 $0, set, -1; }"


def _compiled_as(code: Callable[..., Any]) -> Callable[[Any], Any]:
    def declare(function: Any) -> Any:
        extending.overload(function, target="generic", strict=False)(lambda *_: code)
        return function

    return declare


def _shuffle(lanes: list[Any]) -> list[Any]:
    return [lanes[operands[-1] % WARP][:-1] for operands in lanes]


def _ballot(lanes: list[Any]) -> list[Any]:
    return [[sum(bool(flag) << k for k, (flag,) in enumerate(lanes))]] * WARP


@intrinsic
def _emit_shuffle(typing_context: Any, value: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words, source = to_words(builder, arguments[0]), builder.trunc(arguments[1], I32)
        if on_cuda(context):
            words = [assembly(builder, _SHUFFLE, [word, source], 1, True)[0] for word in words]
        else:
            words = emit_meeting(context, builder, _shuffle, [*words, source], len(words))
        return from_words(builder, arguments[0].type, iter(words))

    kind = types.unliteral(value)
    return kind(kind, types.int64), emit


@intrinsic
def _emit_ballot(typing_context: Any, flag: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = to_words(builder, arguments[0])
        if on_cuda(context):
            return builder.zext(assembly(builder, _BALLOT, words, 1, True)[0], I64)
        return builder.zext(emit_meeting(context, builder, _ballot, words, 1)[0], I64)

    return types.int64(types.boolean), emit


@intrinsic
def _emit_lane(typing_context: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if on_cuda(context):
            return builder.zext(assembly(builder, "mov.u32 $0, %laneid;", [], 1, False)[0], I64)
        return context.compile_internal(builder, lambda: imitated_lane(), signature, [])

    return types.int64(), emit


def is_converged(builder: Any) -> Any:
    """Emit a GPU's test of whether all the threads of the warp are here together."""
    (active,) = assembly(builder, "activemask.b32 $0;", [], 1, True)
    return builder.icmp_signed("==", active, ir.Constant(I32, -1))


@of_whole_warp
@_compiled_as(lambda: _emit_lane())
def lane() -> int:
    """Return this thread's place in its warp, from 0 to 31."""
    return imitated_lane()


@of_whole_warp
@_compiled_as(lambda value, source: _emit_shuffle(value, source))
def shuffle(value: Any, source: int) -> Any:
    """Return the `value` of the lane `source`, modulo 32: an integer, an element or a tuple."""
    return meet(_shuffle, (value, source))[0]


@of_whole_warp
@_compiled_as(lambda flag: _emit_ballot(bool(flag)))
def ballot(flag: Any) -> int:
    """Return a word whose bit k is the `flag` of lane k."""
    return meet(_ballot, (flag,))[0]


def _relative(function: Any) -> Any:
    """The function must not branch. Python 3.12 would copy its shuffle into both branches."""
    return of_whole_warp(_compiled_as(function)(function))


@_relative
def shuffle_down(value: Any, distance: int) -> Any:
    """Return the value of the lane `distance` higher, or this lane's own if there is none."""
    return shuffle(value, lane() + distance * (lane() + distance < WARP))


@_relative
def shuffle_up(value: Any, distance: int) -> Any:
    """Return the value of the lane `distance` lower, or this lane's own if there is none."""
    return shuffle(value, lane() - distance * (lane() >= distance))


@_relative
def shuffle_xor(value: Any, mask: int) -> Any:
    """Return the value of the lane whose number differs from this one's in the bits of `mask`."""
    return shuffle(value, lane() ^ mask)
