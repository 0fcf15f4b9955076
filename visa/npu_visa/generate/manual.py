"""The manual's tables. A page asks for one with a pair of comments, and the prose is its own:

<!-- generated: types -->
<!-- end -->
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

from npu_visa import isa, rules
from npu_visa.dtypes import DTYPES, accumulator_of, array_type_of
from npu_visa.isa import Form, Instr, Types, Unit
from npu_visa.target import KEYS, built_in_targets, load_target


def fill_tables(page: str) -> str:
    return re.sub(
        r"(?s)(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n{_TABLES[match[2]]()}\n{match[3]}",
        page,
    )


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _keys() -> str:
    targets = {name: load_target(name).to_dict() for name in built_in_targets()}
    return _table(
        ["Key", "Meaning", "Range", "Default", *targets],
        (
            [
                f"`{name}`",
                key.doc,
                "" if key.is_flag else f"{key.format(key.minimum)} to {key.format(key.maximum)}",
                "required" if key.is_required else key.format(key.default),
                *(
                    key.format(values[name]) if name in values else ""
                    for values in targets.values()
                ),
            ]
            for name, key in KEYS.items()
        ),
    )


def _types() -> str:
    return _table(
        ["Type", "Code", "Bits", "NumPy", "`matmul` sums in", "At the rate of"],
        (
            [
                *(f"`{t}`", str(t.code), str(t.bits), t.numpy_name),
                *(str(accumulator_of(t, t) or ""), array_type_of(t, t)),
            ]
            for t in DTYPES.values()
        ),
    )


def _forms() -> str:
    return _table(["Form", "Accepts"], ([f"`{form.name.lower()}`", form.value] for form in Form))


def _instructions(wanted: Callable[[Instr], bool]) -> Callable[[], str]:
    heading = ["Instruction", "Operands", "Opcode", "Types", "Meaning"]
    return lambda: _table(heading, (_row(instr) for instr in isa.TABLE if wanted(instr)))


def _row(instr: Instr) -> list[str]:
    return [
        f"`{instr.name}`" + (" (slow)" if instr.slow else ""),
        ", ".join(f"{operand.name}: `{operand.form.name.lower()}`" for operand in instr.operands),
        "virtual" if instr.opcode is None else f"0x{instr.opcode:02X}",
        _accepted(instr),
        re.sub(r"([|*<])", r"\\\1", instr.doc),
    ]


def _accepted(instr: Instr) -> str:
    typed = rules.typed_operands(instr)
    shared: list[Types] = [instr.types] if any(not operand.types for operand in typed) else []
    own = [f"{operand.name}: {operand.types.value}" for operand in typed if operand.types]
    return "; ".join([*(types.value for types in shared), *own])


_TABLES: dict[str, Callable[[], str]] = {
    "keys": _keys,
    "types": _types,
    "forms": _forms,
    "scalar": _instructions(lambda instr: instr.unit is Unit.SCALAR),
    "dma": _instructions(lambda instr: instr.unit in (Unit.DMA_IN, Unit.DMA_OUT, Unit.DMA_PRELOAD)),
    "links": _instructions(lambda instr: instr.unit is Unit.LINK),
    "matrix": _instructions(lambda instr: instr.unit is Unit.MATRIX),
    "maps": _instructions(lambda i: i.unit is Unit.VECTOR and not rules.is_reduction(i)),
    "reductions": _instructions(rules.is_reduction),
}
