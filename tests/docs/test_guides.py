"""The examples in these pages run, and what they assert is true."""

import pytest
from markdown_blocks import blocks_of

# These need another device than the tests' own, or PyTorch.
NEEDS_MORE = ('memory_kind="l2"', "torch_xla")


@pytest.mark.parametrize("page", ["attributes", "jax", "numerics", "offloading", "precision"])
def test_the_examples(page):
    blocks = [code for language, code in blocks_of(f"docs/{page}.md") if language == "python"]
    script = "\n".join(code for code in blocks if not any(word in code for word in NEEDS_MORE))
    assert "\nassert " in script
    exec(script, {})
