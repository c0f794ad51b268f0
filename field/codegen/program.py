"""Straight-line programs over machine words, and an interpreter for them.

A *limb algorithm* is a Python function that calls the word operations of a `Program`. Running the
function once records those operations. They are the operations of PTX, NVIDIA's assembly language,
with its carry flag. So `Program.run` executes on Python integers exactly what a GPU executes.
"""

import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ...runtime.inline_ptx import evaluate, is_inline, needs_whole_warp


@dataclass(frozen=True)
class Register:
    """A word whose value is known only at run time. Each register is written once."""

    number: int


Word = Register | int
Limbs = Sequence[Word]
Operation = Literal["add", "sub", "low", "high", "and", "or", "xor", "shl", "shr", "select"]
Inlined = Literal["ptx", "next"]
"""A user's inline PTX gives its first output as "ptx", and each further one as "next"."""
Carry = Literal["keep", "drop", "none"]
"""What happens to a carry out: the flag keeps it, it is dropped, or it provably cannot occur."""


class Instruction(NamedTuple):
    operation: Operation | Inlined
    result: Register
    operands: tuple[Word, ...]
    carry_in: bool = False
    carry_out: Carry = "drop"
    guard: Word | None = None
    """If this word is 0, the instruction is skipped, and its result is its second operand."""


class Program:
    """The instructions that `algorithm(program, *operands)` records.

    There are `arity` operands. Each has `size` bytes, held in words of `bits` bits.
    """

    def __init__(self, algorithm: Callable[..., Limbs], arity: int, size: int, bits: int) -> None:
        self.bits, self.mask, self.limbs = bits, 2**bits - 1, size * 8 // bits
        self.inputs = [Register(k) for k in range(arity * self.limbs)]
        self.instructions: list[Instruction] = []
        self.inlines: dict[Register, Any] = {}  # by the register of their first output
        self._guard: Word | None = None
        self._flag_guard: Word | None = None  # that of the instruction which last set the flag
        operands = [self.inputs[k * self.limbs : (k + 1) * self.limbs] for k in range(arity)]
        self.outputs = list(algorithm(self, *operands))

    def split(self, value: int) -> list[int]:
        """Return the limbs of a constant, lowest first."""
        return [value >> self.bits * k & self.mask for k in range(self.limbs)]

    def add(self, a: Word, b: Word, carry_in: bool = False, carry_out: Carry = "keep") -> Word:
        return self._record("add", (a, b), carry_in, carry_out)

    def sub(self, a: Word, b: Word, carry_in: bool = False, carry_out: Carry = "keep") -> Word:
        """Record a - b. Here the carry flag means a borrow."""
        return self._record("sub", (a, b), carry_in, carry_out)

    def low(
        self, a: Word, b: Word, c: Word = 0, carry_in: bool = False, carry_out: Carry = "keep"
    ) -> Word:
        """Record the low word of a * b, plus c."""
        return self._record("low", (a, b, c), carry_in, carry_out)

    def high(
        self, a: Word, b: Word, c: Word = 0, carry_in: bool = False, carry_out: Carry = "keep"
    ) -> Word:
        """Record the high word of a * b, plus c."""
        return self._record("high", (a, b, c), carry_in, carry_out)

    def logic(self, operation: Literal["and", "or", "xor", "shl", "shr"], a: Word, b: Word) -> Word:
        return self._record(operation, (a, b))

    def select(self, condition: Word, if_nonzero: Word, if_zero: Word) -> Word:
        return self._record("select", (condition, if_nonzero, if_zero))

    @contextlib.contextmanager
    def only_if(self, condition: Word) -> Iterator[None]:
        """Guard the additions or subtractions of the block, which must be a whole carry chain.

        A GPU skips an instruction at no extra cost, whereas a `select` is one more instruction.
        """
        if self._guard is not None or not isinstance(condition, Register):
            raise ValueError("only_if takes a word that is not constant, and cannot be nested")
        self._guard = condition
        yield
        self._guard = None

    def ptx(self, inline: Any, *words: Word) -> Any:
        """Record a function from `kit.ptx`, and return its word or the list of its words."""
        if not is_inline(inline) or len(words) != inline.inline_ptx.inputs:
            raise TypeError("w.ptx takes a function from kit.ptx, and a word for each input")
        # Some instructions take no constant as an operand.
        words = tuple(x if isinstance(x, Register) else self.logic("or", x, 0) for x in words)
        first = self._record("ptx", words)
        self.inlines[first] = inline
        others = [self._record("next", ()) for _ in range(inline.inline_ptx.outputs - 1)]
        return [first, *others] if others else first

    @property
    def needs_whole_warp(self) -> bool:
        return any(map(needs_whole_warp, self.inlines.values()))

    def run(self, *values: int) -> int:
        """Run the program on integers. Raise OverflowError if a carry marked "none" does occur."""
        return self.run_together([values])[0]

    def run_together(self, lanes: Sequence[Sequence[int]]) -> list[int]:
        """Do as `run` for several threads in lockstep, such as the 32 of a warp."""
        threads = [self._steps(values) for values in lanes]
        given: list[Any] = [next(thread) for thread in threads]
        for inline in self.inlines.values():
            given = [
                t.send(words) for t, words in zip(threads, evaluate(inline, given), strict=True)
            ]
        return given

    def _steps(self, values: Sequence[int]) -> Generator[Any, list[int], None]:
        """Yield the inputs of each inline and be sent its outputs. Then yield the result."""
        words = [word for value in values for word in self.split(value)]
        flag = 0

        def read(word: Word) -> int:
            return words[word.number] if isinstance(word, Register) else word

        for position, instruction in enumerate(self.instructions):
            operation, _, operands, carry_in, carry_out, guard = instruction
            if guard is not None and not read(guard):
                words.append(read(operands[1]))
                continue
            if operation in ("ptx", "next"):
                words += (yield list(map(read, operands))) if operation == "ptx" else []
                continue
            exact = self._evaluate(operation, *map(read, operands))
            if carry_in:
                exact += -flag if operation == "sub" else flag
            overflow = exact != exact & self.mask
            if carry_out == "keep":
                flag = int(overflow)
            elif carry_out == "none" and overflow:
                raise OverflowError(f"instruction {position} ({operation}) lost a carry")
            words.append(exact & self.mask)
        yield sum(read(word) << self.bits * k for k, word in enumerate(self.outputs))

    def _evaluate(self, operation: str, a: int, b: int, c: int = 0) -> int:
        match operation:
            case "add":
                return a + b
            case "sub":
                return a - b
            case "low":
                return (a * b & self.mask) + c
            case "high":
                return (a * b >> self.bits) + c
            case "and":
                return a & b
            case "or":
                return a | b
            case "xor":
                return a ^ b
            case "shl":
                return a << b
            case "shr":
                return a >> b
            case _:
                return b if a else c

    def _record(
        self,
        operation: Operation | Inlined,
        operands: tuple[Word, ...],
        carry_in: bool = False,
        carry_out: Carry = "drop",
    ) -> Register:
        if self._guard is not None and operation not in ("add", "sub"):
            raise ValueError(f"only_if can guard add and sub, but not {operation}")
        if carry_in and self._flag_guard != self._guard:
            raise ValueError("a carry chain cannot cross the start or the end of only_if")
        if carry_out == "keep":
            self._flag_guard = self._guard
        result = Register(len(self.inputs) + len(self.instructions))
        carries = carry_in, carry_out
        self.instructions.append(Instruction(operation, result, operands, *carries, self._guard))
        return result
