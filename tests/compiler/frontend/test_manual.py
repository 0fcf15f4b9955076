"""The table in docs/ops.md is generated here, from the compiler's own tables."""

import re
from pathlib import Path

from npu_compiler.frontend.core import COMPOUND, CORE, qualified
from npu_compiler.frontend.rules.table import CUSTOM_CALL_RULES, RULES
from npu_compiler.mlir import stablehlo
from npu_visa.dtypes import DTYPES

PAGE = Path(__file__).parents[3] / "docs" / "ops.md"
ON_IMPORT = qualified("composite uniform_quantize uniform_dequantize")
REFUSED = qualified("async_start async_done infeed outfeed set_dimension_size")
REWRITTEN = {*RULES, *COMPOUND, *ON_IMPORT} - CORE


def names_in(dialect, ops):
    return sorted(op.partition(".")[2] for op in ops if op.startswith(f"{dialect}."))


def test_every_op_is_supported_or_refused_by_name():
    ops = {
        getattr(stablehlo, name).OPERATION_NAME for name in dir(stablehlo) if name.endswith("Op")
    }
    assert ops - CORE - REWRITTEN - {"stablehlo.custom_call"} == REFUSED


def test_the_table_is_current(request):
    rows = {
        "Types": DTYPES,
        "The core": [*names_in("stablehlo", CORE), "chlo.erf"],
        "Rewritten": names_in("stablehlo", REWRITTEN),
        "CHLO, rewritten": names_in("chlo", REWRITTEN),
        "Custom calls": sorted(CUSTOM_CALL_RULES),
        "Refused": names_in("stablehlo", REFUSED),
    }
    table = "| Kind | Names |\n|---|---|\n" + "".join(
        f"| {kind} | {' '.join(f'`{name}`' for name in names)} |\n" for kind, names in rows.items()
    )
    page = PAGE.read_text(encoding="utf-8")
    current = re.sub(r"(?s)(?<=<!-- generated -->\n).*(?=<!-- end -->)", f"\n{table}\n", page)
    if request.config.getoption("--update-goldens"):
        PAGE.write_text(current, encoding="utf-8")
    assert PAGE.read_text(encoding="utf-8") == current
