"""Addresses and slots worked out on paper, and registers checked by running the program."""

import copy
import operator
import random

import pytest

from npu_visa import assembler, finalizer, listing, registers
from npu_visa.errors import ProgramError
from npu_visa.program import Instruction, Kernel, Label, Program, Tile
from npu_visa.target import load_target

TINY = load_target("tiny")
ARITHMETIC = {
    "mov": lambda a: a,
    "add": operator.add,
    "sub": operator.sub,
    "xor": operator.xor,
    "rem": operator.mod,
}


def finalized(text):
    return finalizer.finalize(assembler.parse(text, target=TINY))


def lines_of(kernel):
    return [" ".join(listing.format_instruction(item).split()) for item in kernel.body]


def stored_values(program):
    """Interpret scalar code, virtual or final, and return what it passes to `st`."""
    items = [item for kernel in program.kernels for item in kernel.body]
    labels = {item.name: at for at, item in enumerate(items) if isinstance(item, Label)}
    state, stored, at = {}, [], 0
    while at < len(items):
        item, at = items[at], at + 1
        if isinstance(item, Label):
            continue
        values = [state.get(a, 0) if isinstance(a, str) else a for a in item.arguments]
        if item.name == "st":
            stored.append(values[1])
        elif item.name in ARITHMETIC:
            state[item.arguments[0]] = ARITHMETIC[item.name](*values[1:])
        elif item.name == "jump" or values[0] < values[1]:
            at = labels[item.arguments[-1]]
    return stored


def test_tiles_stack_and_each_kernel_starts_again():
    first, second = finalized("""
        .kernel first
        .tile a 100
        .tile b 100 slots 2
        .tile c 4
            vadd f32[]@c, f32[]@a+8, f32[]@b
        .kernel second
        .tile c 4
        .tile sram 10
            vneg f32[]@c, f32[]@sram
    """).kernels
    assert lines_of(first) == ["vadd f32[]@sram+384, f32[]@sram+8, f32[]@sram+128"]
    assert first.tiles == [Tile("sram", 388)]
    assert lines_of(second) == ["vneg f32[]@sram+64, f32[]@sram"]


def test_sram_may_be_filled_but_not_exceeded():
    assert finalized(".tile a 16 KiB slots 2").kernels[0].tiles == [Tile("sram", 32768)]
    message = (
        r"kernel main needs 32769 bytes of SRAM, and a core of tiny has 32768; .*a \(2 x 16384"
    )
    with pytest.raises(ProgramError, match=message):
        finalized(".tile a 16 KiB slots 2\n.tile b 1")


@pytest.mark.parametrize(
    ("slots", "offsets"), [(1, [0, 0, 0, 0]), (2, [192, 0, 192, 0]), (3, [192, 384, 0, 192])]
)
def test_rotate_steps_through_the_slots(slots, offsets):
    steps = "rotate slot, slot, t\nst i64[]@t, slot\n" * 4
    assert stored_values(finalized(f".tile t 130 slots {slots}\n{steps}")) == offsets


def test_every_position_of_a_register_is_renamed():
    (kernel,) = finalized("""
        .input x f32[4]
        .tile t 64
        mov t, 1
        mov x, 2
        loadpad f32[t:x]@t+x, f32[x:t]@x+t, [x], f32(t)
    """).kernels
    assert lines_of(kernel)[2] == "loadpad f32[r0:r1]@sram+r1, f32[r1:r0]@x+r0, [r1], f32(r0)"


def test_finalizing_leaves_its_input_and_a_final_program_alone():
    virtual = assembler.parse(".tile t 64 slots 2\nr9: rotate slot, slot, t\nblt slot, 1, r9")
    before = listing.render(virtual)
    final = finalizer.finalize(virtual)
    assert listing.render(virtual) == before
    assert finalizer.finalize(copy.copy(final)) == final
    assert lines_of(finalized("add r200, r7, 1").kernels[0]) == ["add r200, r7, 1"]


def all_live_together(count):
    writes = "".join(f"mov v{n}, {n}\n" for n in range(count))
    return writes + "".join(f"st i64[]@sram, v{n}\n" for n in range(count))


def test_all_the_registers_can_be_live_but_no_more():
    assert stored_values(finalized(all_live_together(256))) == list(range(256))
    with pytest.raises(ProgramError, match="kernel main needs more than the 256 registers"):
        finalized(all_live_together(257))


def test_a_long_straight_run_reuses_registers():
    chain = "".join(f"add r{n + 1}, r{n}, 1\n" for n in range(2000))
    assert stored_values(finalized(f"{chain}st i64[]@sram, r2000")) == [2000]


def test_a_name_that_returns_holds_no_register_in_between():
    kernels = [
        Kernel("k", [], [Instruction("mov", (f"v{n}", 1)), Instruction("st", (0, f"v{n}"))])
        for n in [*range(300), *range(300)]
    ]
    assert set(registers.allocate(kernels).values()) == {"r0"}


def test_an_undefined_label_is_an_error():
    program = Program("p", TINY, [], [Kernel("k", [], [Instruction("jump", ("nowhere",))])])
    with pytest.raises(ProgramError, match="kernel k: label nowhere is not defined"):
        finalizer.finalize(program)


def random_code(rng, names, depth):
    """Nested loops and branches over recent registers, some of which are read while still 0."""

    def fresh():
        names.append(f"v{len(names)}")
        return names[-1]

    def recent():
        return rng.choice([name for name in names[-12:] if name[0] == "v"] or names[:1])

    for _ in range(rng.randint(2, 7)):
        choice, label = rng.randrange(7 if depth else 4), f"l{rng.getrandbits(64)}"
        if choice < 3:
            reads = recent(), rng.choice([recent(), rng.randrange(100)])
            yield Instruction(rng.choice(["add", "sub"]), (rng.choice([fresh, recent])(), *reads))
        elif choice == 3:
            yield Instruction("st", (0, rng.choice([recent, recent, fresh])()))
        elif choice == 4:
            yield from (Instruction("mov", (label, 0)), Label(label))
            yield from random_code(rng, names, depth - 1)
            yield from (
                Instruction("add", (label, label, 1)),
                Instruction("blt", (label, 3, label)),
            )
        else:
            yield Instruction("blt", (recent(), recent(), label))
            yield from random_code(rng, names, depth - 1)
            yield from (Instruction("jump", (f"{label}.end",)), Label(label))
            yield from random_code(rng, names, depth - 1)
            yield Label(f"{label}.end")
    yield Instruction("st", (0, recent()))


@pytest.mark.parametrize("seed", range(40))
def test_allocation_keeps_the_meaning_of_random_programs(seed):
    rng, names = random.Random(seed), ["v0"]
    kernels = [Kernel(f"k{n}", [], list(random_code(rng, names, 2))) for n in range(3)]
    program = Program("p", TINY, [], kernels)
    assigned = registers.allocate(kernels)
    assert len(set(assigned.values())) < len(assigned)
    assert stored_values(finalizer.finalize(program)) == stored_values(program)
