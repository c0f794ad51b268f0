"""Emit a limb program as plain LLVM IR, which compiles for any processor."""

import hashlib
from typing import Any

from llvmlite import ir

from .program import Program, Register, Word

# A program with more instructions becomes a function, because LLVM is slow on many copies of it.
_LONGEST_INLINED = 64
_LOGIC = {"and": "and_", "or": "or_", "xor": "xor", "shl": "shl", "shr": "lshr"}


def emit(builder: Any, program: Program, words: list[Any]) -> list[Any]:
    if len(program.instructions) <= _LONGEST_INLINED:
        return emit_inline(builder, program, words)
    result = builder.call(_function(builder.module, program), words)
    return [builder.extract_value(result, k) for k in range(len(program.outputs))]


def _function(module: Any, program: Program) -> Any:
    content = repr((program.bits, program.instructions, program.outputs))
    name = f"words_{hashlib.sha256(content.encode()).hexdigest()[:24]}"
    if name not in module.globals:
        word = ir.IntType(program.bits)
        result_type = ir.ArrayType(word, len(program.outputs))
        kind = ir.FunctionType(result_type, [word] * len(program.inputs))
        function = ir.Function(module, kind, name)
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        builder: Any = ir.IRBuilder(function.append_basic_block())
        result = result_type(ir.Undefined)
        for k, value in enumerate(emit_inline(builder, program, list(function.args))):
            result = builder.insert_value(result, value, k)
        builder.ret(result)
    return module.globals[name]


def emit_inline(builder: Any, program: Program, words: list[Any], call: Any = None) -> list[Any]:
    """Emit the instructions in place. `call(register, words)` emits the meaning of inline PTX."""
    word, wide = ir.IntType(program.bits), ir.IntType(2 * program.bits)
    registers, flag = list(words), ir.IntType(1)(0)

    def read(operand: Word) -> Any:
        return registers[operand.number] if isinstance(operand, Register) else word(operand)

    def select(condition: Any, if_nonzero: Any, if_zero: Any) -> Any:
        return builder.select(builder.icmp_unsigned("!=", condition, word(0)), if_nonzero, if_zero)

    for operation, result, operands, carry_in, carry_out, guard in program.instructions:
        if operation in ("ptx", "next"):
            registers += call(result, list(map(read, operands))) if operation == "ptx" else []
            continue
        a, b, *rest = map(read, operands)
        if operation in _LOGIC:
            registers.append(getattr(builder, _LOGIC[operation])(a, b))
            continue
        if operation == "select":
            registers.append(select(a, b, *rest))
            continue
        if operation in ("low", "high"):
            product = builder.mul(builder.zext(a, wide), builder.zext(b, wide))
            shift = wide(program.bits if operation == "high" else 0)
            a, b = builder.trunc(builder.lshr(product, shift), word), rest[0]
        # LLVM turns two overflow-checked steps, joined by "or", into one add-with-carry.
        step = builder.usub_with_overflow if operation == "sub" else builder.uadd_with_overflow
        outcome = step(a, b)
        overflow = builder.extract_value(outcome, 1)
        if carry_in:
            outcome = step(builder.extract_value(outcome, 0), builder.zext(flag, word))
            overflow = builder.or_(overflow, builder.extract_value(outcome, 1))
        value = builder.extract_value(outcome, 0)
        registers.append(value if guard is None else select(read(guard), value, b))
        if carry_out == "keep":
            flag = overflow
    return [read(output) for output in program.outputs]
