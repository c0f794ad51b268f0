"""Define the types and operations through which a kernel reads and writes memory.

An array is a bare pointer with no length, so kernels do not check bounds. Every integer in a kernel
is an int64: a load widens it and a store truncates it. This avoids Numba's rules for unsigned
integers, which can turn a sum into a float.

An *intrinsic* is a function that kernels can call and that emits LLVM instructions directly.
"""

import importlib
import operator
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Protocol, TypeVar

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.typeconv.castgraph import Conversion

T = TypeVar("T")

U8 = Annotated[int, types.uint8]
U32 = Annotated[int, types.uint32]
U64 = Annotated[int, types.uint64]

WARP = 32  # the number of GPU threads that run each instruction together
WORD = 2**32 - 1  # Masking with it tells the compiler that 32-bit instructions will do.
I32, I64 = ir.IntType(32), ir.IntType(64)
GUARDED_LAYOUT = ir.LiteralStructType([_BYTES := ir.IntType(8).as_pointer(), I64, I64, _BYTES])
_SIXTEEN_BYTES = ir.VectorType(I32, 4)


class Array(Protocol[T]):
    """The annotation of a kernel argument that is passed as a `Buffer` of `T`."""

    def __getitem__(self, index: int, /) -> T: ...
    def __setitem__(self, index: int, value: T, /) -> None: ...


class Pointer(types.Type):
    """Numba's type for an `Array`."""

    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"Array[{element}]")


class Guarded(types.Type):
    """Numba's type for an `Array` whose indices are checked. grid_arrays.py has its operations."""

    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"GuardedArray[{element}]")


class Words(types.Type):
    """An opaque value of `size` bytes, held in 32-bit words on CUDA and 64-bit words on the CPU.

    A type that is a `twin_of` another has the same bytes, and takes that type's values as its own.
    """

    def __init__(self, name: str, size: int, twin_of: "Words | None" = None) -> None:
        self.size, self.twin_of = size, twin_of
        super().__init__(name)

    def can_convert_from(self, typingctx: Any, other: Any) -> Any:
        return Conversion.safe if other == self.twin_of else None


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Declare an intrinsic. Kernels call it without its first parameter, the typing context."""
    return extending.intrinsic(prefer_literal=True)(definition)


def register_models(target: Any, word: ir.IntType) -> None:
    """Tell `target`, the `extending` module of Numba or numba.cuda, how our types are laid out."""
    model = target.models.PrimitiveModel

    def words(manager: Any, kind: Words) -> Any:
        return model(manager, kind, ir.ArrayType(word, kind.size * 8 // word.width))

    def pointer(manager: Any, kind: Pointer) -> Any:
        return model(manager, kind, ir.IntType(8).as_pointer())

    def constant(context: Any, builder: Any, kind: Words, value: Any) -> Any:
        """Lay out a Python object that a kernel has captured. Its class knows how to `pack` it."""
        stored = value.pack([value]).view(f"<u{word.width // 8}").ravel().tolist()
        return context.get_value_type(kind)(list(map(word, stored)))

    lowering = importlib.import_module(target.lower_cast.__self__.__module__)
    lowering.lower_constant(Words)(constant)
    lowering.lower_cast(Words, Words)(lambda context, builder, source, twin, value: value)
    target.register_model(Words)(words)
    target.register_model(Pointer)(pointer)
    target.register_model(Guarded)(lambda manager, kind: model(manager, kind, GUARDED_LAYOUT))


register_models(extending, I64)


def on_cuda(context: Any) -> bool:
    return type(context).__name__ == "CUDATargetContext"


def unpack(builder: Any, value: Any) -> list[Any]:
    """Return the words of a value as a flat list, however deeply its tuples nest."""
    if not isinstance(value.type, ir.ArrayType):
        return [value]
    parts = (builder.extract_value(value, k) for k in range(value.type.count))
    return [word for part in parts for word in unpack(builder, part)]


def pack(builder: Any, kind: Any, words: list[Any]) -> Any:
    """Build a value of the LLVM type `kind` from the list that `unpack` returns."""
    if not isinstance(kind, ir.ArrayType):
        return words[0]
    value, step = kind(ir.Undefined), len(words) // kind.count
    for k in range(kind.count):
        part = pack(builder, kind.element, words[k * step : (k + 1) * step])
        value = builder.insert_value(value, part, k)
    return value


def to_words(builder: Any, value: Any) -> list[Any]:
    """Return any integer, element or tuple as 32-bit words, lowest first, on either back end."""
    if not isinstance(kind := value.type, ir.IntType):
        parts = (builder.extract_value(value, k) for k in range(len(_members(kind))))
        return [word for part in parts for word in to_words(builder, part)]
    if kind.width <= 32:
        return [builder.zext(value, I32)]
    return [builder.trunc(value, I32), builder.trunc(builder.lshr(value, I64(32)), I32)]


def from_words(builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """Build a value of the LLVM type `kind` from the next of the words. This undoes `to_words`."""
    if not isinstance(kind, ir.IntType):
        value = kind(ir.Undefined)
        for k, member in enumerate(_members(kind)):
            value = builder.insert_value(value, from_words(builder, member, words), k)
        return value
    if kind.width <= 32:
        return builder.trunc(next(words), kind)
    low, high = (builder.zext(next(words), I64) for _ in range(2))
    return builder.or_(low, builder.shl(high, I64(32)))


def _members(kind: Any) -> Any:
    if not isinstance(kind, ir.ArrayType | ir.LiteralStructType):
        raise TypeError("only integers, field elements and tuples of them have words")
    return kind.elements


def element_address(builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(array, kind.as_pointer()), [index], inbounds=True)


def size_of(kind: Any) -> int:
    return kind.count * size_of(kind.element) if isinstance(kind, ir.ArrayType) else kind.width // 8


def _vectors(builder: Any, kind: Any, array: Any, index: Any, group: Any) -> list[Any]:
    """Return the addresses of an item's 16-byte parts.

    A GPU thread can move 16 bytes at once, but NVIDIA's compiler moves only four unless told to.
    """
    count, place = size_of(kind) // 16, builder.and_(index, builder.sub(group, I64(1)))
    first = builder.add(builder.mul(builder.sub(index, place), I64(count)), place)
    start = element_address(builder, _SIXTEEN_BYTES, array, first)
    return [builder.gep(start, [builder.mul(group, I64(k))], inbounds=True) for k in range(count)]


def _value_type(array: Pointer) -> types.Type:
    return types.int64 if isinstance(array.element, types.Integer) else array.element


@intrinsic
def load(typing_context: Any, array: Pointer, index: Any, group: Any) -> Any:
    """Return item `index` of an array. With a `group` of 1, this is `array[index]`.

    With a `group` of WARP, a GPU interleaves each group of WARP items, 16 bytes at a time. When a
    warp's threads read neighbouring items, they then read neighbouring addresses, which is faster.
    This layout is only for scratch arrays, whose length must be a multiple of WARP.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(array.element)
        if isinstance(kind, ir.IntType):
            widen = builder.sext if getattr(array.element, "signed", False) else builder.zext
            return widen(builder.load(element_address(builder, kind, *arguments[:2])), I64)
        if not on_cuda(context):
            return builder.load(element_address(builder, kind, *arguments[:2]), align=1)
        vectors = [builder.load(part, align=16) for part in _vectors(builder, kind, *arguments)]
        words = [builder.extract_element(v, I32(k)) for v in vectors for k in range(4)]
        return pack(builder, kind, words)

    return _value_type(array)(array, types.int64, types.int64), emit


@intrinsic
def store(typing_context: Any, array: Pointer, index: Any, group: Any, value: Any) -> Any:
    """Write item `index` of an array, in the layout that `load` reads."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind, value = context.get_value_type(array.element), arguments[3]
        if isinstance(kind, ir.IntType):
            builder.store(
                builder.trunc(value, kind), element_address(builder, kind, *arguments[:2])
            )
        elif not on_cuda(context):
            builder.store(value, element_address(builder, kind, *arguments[:2]), align=1)
        else:
            words = iter(unpack(builder, value))
            for part in _vectors(builder, kind, *arguments[:3]):
                vector = _SIXTEEN_BYTES(ir.Undefined)
                for k in range(4):
                    vector = builder.insert_element(vector, next(words), I32(k))
                builder.store(vector, part, align=16)

    return types.void(array, types.int64, types.int64, _value_type(array)), emit


@extending.overload(operator.getitem, target="generic")
def _getitem(array, index):  # noqa: ANN001, ANN202 (Numba compares the two signatures)
    if isinstance(array, Pointer) and isinstance(index, types.Number):
        return lambda array, index: load(array, index, 1)


@extending.overload(operator.setitem, target="generic")
def _setitem(array, index, value):  # noqa: ANN001, ANN202
    if isinstance(array, Pointer) and isinstance(index, types.Number):
        return lambda array, index, value: store(array, index, 1, value)


@intrinsic
def local_array(typing_context: Any, kind: Any, size: Any) -> Any:
    """Return `size` bytes for this thread alone, as the `Pointer` type `kind`. Both are constants.

    The array lives in registers if every index is a constant once the loops are unrolled.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(I32, -(-size.literal_value // 4)))
            memory.align = 16
        return builder.bitcast(memory, context.get_value_type(kind.instance_type))

    return (kind.instance_type(kind, size), emit) if isinstance(size, types.Literal) else None


@intrinsic
def view(typing_context: Any, kind: Any, memory: Any, offset: Any) -> Any:
    """Return a `Pointer` of type `kind`, `offset` bytes into another pointer or a Numba array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, start, distance = arguments
        if isinstance(memory, types.Array):
            start = context.make_array(memory)(context, builder, start).data
        return element_address(builder, ir.IntType(8), start, distance)

    return kind.instance_type(kind, memory, types.int64), emit


@intrinsic
def view_like(typing_context: Any, array: Pointer, memory: Pointer) -> Any:
    """Return a pointer to the start of `memory`, with the type of `array`."""
    return array(array, memory), lambda context, builder, signature, arguments: arguments[1]


@intrinsic
def prefetch(typing_context: Any, array: Pointer, index: Any) -> Any:
    """Ask a CPU to start loading an item into its cache. The index may be out of bounds.

    A GPU does nothing, because it runs other threads while one waits, and prefetching slows it.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if on_cuda(context):
            return
        (start, index), size = arguments, size_of(context.get_value_type(array.element))
        kind = ir.FunctionType(ir.VoidType(), [start.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in (*range(0, size, 64), size - 1):
            address = builder.gep(start, [builder.add(builder.mul(index, I64(size)), I64(offset))])
            builder.call(function, [address, I32(0), I32(3), I32(1)])

    return types.void(array, types.int64), emit


@intrinsic
def read_arguments(typing_context: Any, slots: Any, kinds: Any) -> Any:
    """Read the arguments of a CPU launch, which lie at the address `slots`, eight bytes each."""
    arguments = kinds.instance_type

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(
            builder.inttoptr(values[0], context.get_value_type(arguments).as_pointer())
        )

    return arguments(types.int64, kinds), emit
