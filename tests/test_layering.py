"""Dependencies point one way."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# What each part must not use. A part is a Python module or package, or a C++ folder.
FORBIDDEN = {
    "npu_visa": ["npu_compiler", "libnpu", "jax", "jaxlib"],
    "npu_compiler": ["libnpu", "torch", "torch_xla"],
    "npu_compiler.frontend": ["npu_compiler.backend"],
    "npu_compiler.backend": ["npu_compiler.frontend", "jax", "jaxlib"],
    "libnpu._report": ["npu_compiler", "jax", "libnpu.cli"],
    "visa.native": ["driver", "plugin", "simulator"],
    "driver": ["plugin", "simulator"],
    "plugin": ["simulator"],
    "simulator": ["plugin", "xla"],
    "simulator.engines": ["simulator.timing"],
    "simulator.timing": ["simulator.engines"],
}
# No two parts of one of these may need each other, however indirectly.
ACYCLIC = ["npu_visa", "npu_compiler", "npu_compiler.backend", "libnpu", "simulator"]
NATIVE = ("driver", "plugin", "simulator", "visa")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def dotted(path):
    return ".".join(Path(path).with_suffix("").parts)


def all_uses():
    for folder in (ROOT / "visa", ROOT / "compiler", ROOT / "python"):
        for path in folder.rglob("*.py"):
            yield from ((dotted(path.relative_to(folder)), used) for used in imports_of(path))
    for folder in NATIVE:
        for path in (*(ROOT / folder).rglob("*.cc"), *(ROOT / folder).rglob("*.h")):
            included = re.findall(r'#include ["<](.*)[">]', path.read_text(encoding="utf-8"))
            yield from ((dotted(path.relative_to(ROOT)), dotted(used)) for used in included)


USES = list(all_uses())


def is_within(name, part):
    return f"{name}.".startswith(f"{part}.")


@pytest.mark.parametrize("part", FORBIDDEN)
def test_a_part_uses_nothing_above_or_beside_it(part):
    uses = [(user, used) for user, used in USES if is_within(user, part)]
    assert uses
    assert [use for use in uses if any(is_within(use[1], x) for x in FORBIDDEN[part])] == []


def test_the_header_of_drivers_stands_alone():
    assert {used for user, used in USES if user == "driver.npu_driver"} == {"stddef", "stdint"}


def test_no_two_python_modules_need_each_other():
    modules = {user.removesuffix(".__init__") for user, _ in USES}
    needs = defaultdict(set)
    for user, used in USES:
        if user.startswith(NATIVE):
            continue
        # These two only name, for type checkers, what they load on demand.
        if user not in ("libnpu.__init__", "npu_compiler.__init__"):
            module = used if used in modules else used.rpartition(".")[0]
            needs[user.removesuffix(".__init__")].add(module)
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > 200


@pytest.mark.parametrize("whole", ACYCLIC)
def test_parts_form_no_cycle(whole):
    needs = defaultdict(set)
    for use in USES:
        if all(name.startswith(f"{whole}.") for name in use):
            user, used = (name.removeprefix(f"{whole}.").partition(".")[0] for name in use)
            needs[user] |= {used} - {user}
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > 2
