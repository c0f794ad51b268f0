"""Emit a limb program as inline PTX, in one block so that the carry flag is never lost."""

import re
from typing import Any

from llvmlite import ir

from ...runtime.inline_ptx import assembly
from .program import Instruction, Program, Register, Word

_ARITHMETIC = {
    "add": ("add", ""),
    "sub": ("sub", ""),
    "low": ("mad", ".lo"),
    "high": ("mad", ".hi"),
}


def text(program: Program) -> str:
    """Return the block's text. Operands are numbered as LLVM expects: outputs, then inputs."""

    def name(word: Word) -> str:
        if not isinstance(word, Register):
            return hex(word)
        is_input = word.number < len(program.inputs)
        return f"${len(program.outputs) + word.number}" if is_input else f"w{word.number}"

    def line(instruction: Instruction) -> str:
        result, operands = name(instruction.result), [name(w) for w in instruction.operands]
        if instruction.operation == "next":
            return ""
        if instruction.operation == "ptx":
            code, outputs, _ = program.inlines[instruction.result].inline_ptx
            names = [f"w{instruction.result.number + k}" for k in range(outputs)] + operands
            return "{\n" + re.sub(r"\$(\d+)", lambda found: names[int(found[1])], code) + "\n}"
        if instruction.operation == "select":
            condition, *choices = operands
            return f"setp.ne.u32 set, {condition}, 0; selp.b32 {result}, {', '.join(choices)}, set;"
        if instruction.guard is None:
            return f"{_opcode(instruction)} {result}, {', '.join(operands)};"
        test = f"setp.ne.u32 set, {name(instruction.guard)}, 0; mov.b32 {result}, {operands[1]};"
        return f"{test} @set {_opcode(instruction)} {result}, {operands[0]}, {result};"

    count = len(program.inputs) + len(program.instructions)
    declarations = [f".reg .b32 w<{count}>;", ".reg .pred set;"]
    results = [f"mov.b32 ${k}, {name(word)};" for k, word in enumerate(program.outputs)]
    return "\n".join(["{", *declarations, *map(line, program.instructions), *results, "}"])


def emit(builder: Any, program: Program, words: list[Any]) -> list[Any]:
    word, count = ir.IntType(32), len(program.outputs)
    if program.needs_whole_warp:
        return assembly(builder, text(program), words, count, True)
    result = ir.LiteralStructType([word] * count) if count > 1 else word
    constraints = ",".join(["=r"] * count + ["r"] * len(words))
    kind = ir.FunctionType(result, [word] * len(words))
    value = builder.asm(kind, text(program), constraints, words, False)
    return [builder.extract_value(value, k) for k in range(count)] if count > 1 else [value]


def _opcode(instruction: Instruction) -> str:
    if instruction.operation not in _ARITHMETIC:
        return f"{instruction.operation}.b32"
    stem, half = _ARITHMETIC[instruction.operation]
    carry_in = "c" if instruction.carry_in else ""
    carry_out = ".cc" if instruction.carry_out == "keep" else ""
    return f"{stem}{carry_in}{half}{carry_out}.u32"
