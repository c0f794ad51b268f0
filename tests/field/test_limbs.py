"""Limb programs on Python integers: the instructions that a GPU runs, with no GPU."""

import ctypes
import functools
import itertools
import math
import operator
import re

import llvmlite.binding as llvm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvmlite import ir
from oracles import AWKWARD_WORDS, edge_values, join_words, order_of, prime_of

from msmlab.curves import BLS12_381, BN254
from msmlab.field import Fp, Fr, P, R
from msmlab.field.codegen import limbs, portable, ptx
from msmlab.field.codegen.program import Program
from msmlab.runtime.compiler.cpu_target import processor


def montgomery_sum(modulus, *factors):
    total = sum(map(operator.mul, factors[::2], factors[1::2]))
    return total * pow(modulus.radix, -1, modulus.prime)


ALGORITHMS = {
    "add": (limbs.add, 2, lambda modulus, a, b: a + b),
    "subtract": (limbs.subtract, 2, lambda modulus, a, b: a - b),
    "negate": (limbs.negate, 1, lambda modulus, a: -a),
    "square": (limbs.square, 1, lambda modulus, a: montgomery_sum(modulus, a, a)),
    "1 product": (limbs.multiply, 2, montgomery_sum),
    "2 products": (limbs.multiply, 4, montgomery_sum),
    "4 products": (limbs.multiply, 8, montgomery_sum),
}
FIELDS = [Fp, Fr, BN254.Fp, BN254.Fr]
TOO_WIDE = [(Fr, "2 products"), (Fr, "4 products"), (BN254.Fp, "4 products")]

each_word_size = pytest.mark.parametrize("bits", [32, 64])
each_field = pytest.mark.parametrize("field", FIELDS)
each_algorithm = pytest.mark.parametrize(
    ("field", "name"),
    [case for case in itertools.product(FIELDS, ALGORITHMS) if case not in TOO_WIDE],
)


@functools.cache
def record(algorithm, first, arity, field, bits):
    return Program(functools.partial(algorithm, first), arity, field.modulus.size, bits)


def program_for(field, name, bits):
    algorithm, arity, _ = ALGORITHMS[name]
    return record(algorithm, field.modulus, arity, field, bits)


def carry_heavy(field, bound):
    word, count = st.sampled_from(AWKWARD_WORDS), field.modulus.size // 4
    words = st.lists(word | st.integers(0, 2**32 - 1), min_size=count, max_size=count)
    return words.map(lambda words: join_words(words, bound)) | st.integers(0, bound - 1)


def edge_operands(field, name):
    """Every pair of edge values. Repeating it makes all the products of a sum large at once."""
    arity, edges = ALGORITHMS[name][1], edge_values(field.modulus.prime, field.modulus.bound)
    return [(pair * 4)[:arity] for pair in itertools.product(edges, repeat=min(arity, 2))]


def check(field, name, run, operands):
    modulus, result = field.modulus, run(*operands)
    assert result < modulus.bound, operands
    assert result % modulus.prime == ALGORITHMS[name][2](modulus, *operands) % modulus.prime


def test_the_primes_are_py_eccs(curve):
    assert curve.P == curve.Fp.modulus.prime == prime_of(curve)
    assert curve.R == curve.Fr.modulus.prime == order_of(curve)
    assert (prime_of(BLS12_381), order_of(BLS12_381)) == (P, R)


@pytest.mark.parametrize(
    ("field", "size", "primes", "products"),
    [(Fp, 48, 2, 4), (Fr, 32, 1, 1), (BN254.Fp, 32, 2, 2), (BN254.Fr, 32, 1, 4)],
)
def test_only_fp_is_lazy_and_the_spare_bits_limit_a_sum(field, size, primes, products):
    modulus = field.modulus
    assert (modulus.size, modulus.radix, modulus.bound) == (size, 256**size, primes * modulus.prime)
    assert modulus.most_products == products


@each_word_size
@each_algorithm
def test_edge_values(field, name, bits):
    for operands in edge_operands(field, name):
        check(field, name, program_for(field, name, bits).run, operands)


@pytest.mark.slow
@each_word_size
@each_algorithm
@given(data=st.data())
def test_carry_heavy_values(field, name, bits, data):
    operands = data.draw(
        st.tuples(*[carry_heavy(field, field.modulus.bound)] * ALGORITHMS[name][1])
    )
    check(field, name, program_for(field, name, bits).run, operands)


@each_word_size
@each_field
def test_canonical_takes_off_the_prime_only_when_it_fits(field, bits):
    prime, program = field.modulus.prime, record(limbs.canonical, field.modulus, 1, field, bits)
    for value in edge_values(prime, 2 * prime):
        assert program.run(value) == value % prime


@each_word_size
@each_field
def test_any_limbs_under_a_limit_are_reduced(field, bits):
    """The radix holds r twice on BLS12-381, and five times on BN254."""
    prime, radix = field.modulus.prime, field.modulus.radix
    for limit in (prime + 1, 2 * prime, 2 * prime + 1, radix - prime, radix):
        program = Program(
            functools.partial(limbs.reduced, field.modulus, limit), 1, field.modulus.size, bits
        )
        near = [k + d for k in range(prime, limit, prime) for d in (-1, 0, 1) if k + d < limit]
        for value in [*edge_values(prime, limit), *near]:
            assert program.run(value) == value % prime


@each_word_size
@each_field
def test_exceeds_compares_every_word(field, bits):
    prime, radix = field.modulus.prime, field.modulus.radix
    for limit in (prime // 2, prime - 1):
        program = record(limbs.exceeds, limit, 1, field, bits)
        near = [limit + sign * 2**k for sign in (1, -1) for k in range(0, limit.bit_length(), 32)]
        for value in [*edge_values(prime, radix), *near]:
            assert bool(program.run(value)) == (value > limit), value


@pytest.mark.parametrize(
    ("field", "products"), [(Fr, 2), (Fr, 4), (Fp, 5), (BN254.Fp, 3), (BN254.Fr, 5)]
)
def test_a_sum_too_long_for_the_spare_bits_is_refused(field, products):
    with pytest.raises(ValueError, match=f"{products} products would overflow"):
        record(limbs.multiply, field.modulus, 2 * products, field, 32)


def test_a_carry_that_cannot_happen_is_checked():
    program = Program(lambda w, a, b: [w.add(a[0], b[0], carry_out="none")], 2, 4, 32)
    assert program.run(2**32 - 2, 1) == 2**32 - 1
    with pytest.raises(OverflowError, match="lost a carry"):
        program.run(2**32 - 1, 1)


def test_a_dropped_carry_leaves_the_flag_alone():
    def algorithm(w, a):
        w.add(a[0], a[0])
        w.add(a[1], a[1], carry_out="drop")
        return [w.add(0, 0, carry_in=True)]

    program = Program(algorithm, 1, 8, 32)
    assert (program.run(2**31), program.run(2**63)) == (1, 0)


@pytest.mark.parametrize(
    ("inside", "after", "cause"),
    [
        (lambda w, a: w.low(*a), None, "not low"),
        (lambda w, a: w.add(*a, True), None, "cannot cross"),
        (lambda w, a: w.add(*a), lambda w, a: w.add(*a, True), "cannot cross"),
        (lambda w, a: w.only_if(a[1]).__enter__(), None, "cannot be nested"),
    ],
)
def test_a_guard_that_the_back_ends_would_read_differently_is_refused(inside, after, cause):
    def algorithm(w, a):
        with w.only_if(a[0]):
            inside(w, a)
        return [after(w, a)]

    with pytest.raises(ValueError, match=cause):
        Program(algorithm, 1, 8, 32)


@each_algorithm
def test_a_chain_reads_only_a_flag_of_its_own_kind(field, name):
    """A GPU's flag is undefined on entry, and a borrow need not have the sense of a carry."""
    flag_is_borrow = None
    for instruction in program_for(field, name, 32).instructions:
        if instruction.carry_in:
            assert flag_is_borrow is (instruction.operation == "sub"), instruction
        if instruction.carry_out == "keep":
            flag_is_borrow = instruction.operation == "sub"


def run_ptx(program, *values):
    """Interpret the program's PTX text by the instruction set's definitions."""
    inputs = [word for value in values for word in program.split(value)]
    state = {f"${len(program.outputs) + k}": word for k, word in enumerate(inputs)}
    meanings = {
        "add": lambda a, b, carry=0: a + b + carry,
        "sub": lambda a, b, borrow=0: a - b - borrow,
        "mad.lo": lambda a, b, c, carry=0: a * b % 2**32 + c + carry,
        "mad.hi": lambda a, b, c, carry=0: a * b // 2**32 + c + carry,
        "selp": lambda a, b, condition: a if condition else b,
        "setp.ne": operator.ne,
        "mov": int,
        **{"and": operator.and_, "or": operator.or_, "xor": operator.xor},
        **{"shl": operator.lshift, "shr": operator.rshift},
    }
    text = ptx.text(program)
    pattern = r"(@set )?\b([a-z]+?)(c?)(\.lo|\.hi|\.ne)?(\.cc)?\.[ub]32 ([^;]+);"
    for guard, stem, reads_flag, variant, sets_flag, operands in re.findall(pattern, text):
        if guard and not state["set"]:
            continue
        target, *sources = operands.split(", ")
        sources += ["flag"] if reads_flag else []
        exact = meanings[stem + variant](*(state[s] if s in state else int(s, 0) for s in sources))
        state[target] = exact % 2**32
        if sets_flag:
            state["flag"] = int(exact != state[target])
    return sum(state[f"${k}"] << 32 * k for k in range(len(program.outputs)))


@each_algorithm
def test_the_ptx_text_means_what_the_program_does(field, name):
    run, cases = (
        functools.partial(run_ptx, program_for(field, name, 32)),
        edge_operands(field, name),
    )
    for operands in cases[:: -math.ceil(len(cases) / 20)]:
        check(field, name, run, operands)


def compile_portable(program):
    """The program as machine code, behind the signature of `Program.run`."""
    module, word = ir.Module(), ir.IntType(program.bits)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [word.as_pointer()]), "run")
    builder = ir.IRBuilder(function.append_basic_block())
    slots = [builder.gep(function.args[0], [word(k)]) for k in range(len(program.inputs))]
    results = portable.emit(builder, program, [builder.load(slot) for slot in slots])
    for result, slot in zip(results, slots, strict=False):
        builder.store(result, slot)
    builder.ret_void()
    machine = llvm.Target.from_triple(processor()[0]).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine)
    engine.finalize_object()
    size = program.limbs * program.bits // 8

    def run(*values):
        memory = ctypes.create_string_buffer(b"".join(v.to_bytes(size, "little") for v in values))
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("run"))(memory)
        return int.from_bytes(memory.raw[:size], "little")

    return run


@each_field
@pytest.mark.parametrize("name", ["subtract", "square"])
def test_a_32_bit_program_runs_on_the_cpu(field, name):
    run = compile_portable(program_for(field, name, 32))
    for operands in edge_operands(field, name):
        check(field, name, run, operands)
