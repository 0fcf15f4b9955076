"""Dependencies point one way."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# What the Python under each path must not import.
FORBIDDEN_IMPORTS = {
    "visa": ["npu_compiler", "libnpu", "jax", "jaxlib"],
    "compiler": ["libnpu", "torch", "torch_xla"],
    "compiler/npu_compiler/frontend": ["npu_compiler.backend"],
    "compiler/npu_compiler/backend": ["npu_compiler.frontend", "jax", "jaxlib"],
}
FORBIDDEN_INCLUDES = {
    "simulator": ["plugin/", "xla/"],
    "simulator/engines": ["simulator/timing/"],
    "simulator/timing": ["simulator/engines/"],
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN_IMPORTS)
def test_python_imports(folder):
    forbidden = tuple(f"{name}." for name in FORBIDDEN_IMPORTS[folder])
    found = [(path, name) for path in (ROOT / folder).rglob("*.py") for name in imports_of(path)]
    assert found
    assert [(path, name) for path, name in found if f"{name}.".startswith(forbidden)] == []


@pytest.mark.parametrize("folder", FORBIDDEN_INCLUDES)
def test_native_includes(folder):
    forbidden = tuple(FORBIDDEN_INCLUDES[folder])
    paths = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".cc", ".h")]
    found = [
        (p, name) for p in paths for name in re.findall(r'#include ["<](.*)[">]', p.read_text())
    ]
    assert found
    assert [(path, name) for path, name in found if name.startswith(forbidden)] == []
