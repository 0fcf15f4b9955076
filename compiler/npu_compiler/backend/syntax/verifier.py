"""Hold a program that has been read to the checks in the table."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from npu_compiler.backend.dialect.graph import Graph
from npu_compiler.backend.syntax.table import row_of
from npu_compiler.backend.verify.scope import Parent, Scope
from npu_compiler.errors import require
from npu_compiler.job import Job


def verify(graph: Graph, job: Job, done: Collection[str]) -> None:
    """`done` names the passes that it has been through. Its predictions are worked out afresh."""
    Scope(job, done, Parent.MODULE, _check).check(graph)


def _check(op: Any, scope: Scope) -> None:
    row = row_of(op)
    require(scope.parent in row.parents, op, f"it cannot stand in {scope.parent.value}")
    if row.check:
        row.check(op, scope)
