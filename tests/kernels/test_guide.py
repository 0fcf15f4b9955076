"""The code in docs/kernels.md runs, and does what the page says."""

import re
from pathlib import Path

import jax
import numpy as np

ROOT = Path(__file__).parents[2]


def test_the_guide(npu, monkeypatch):
    monkeypatch.chdir(ROOT)
    page, names = Path("docs/kernels.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"(?s)```python\n(.*?)```", page):
        exec(code, names)
    assert "`block={block}` and `depth={depth}`".format(**names["best"]) in page
    np.testing.assert_allclose(names["y"], 1 + 1 / 64)

    a = np.random.default_rng(0).standard_normal((20, 27), np.float32)
    product = names["matmul_relu"](*jax.device_put((a, a.T), npu), block=8, depth=16)
    np.testing.assert_allclose(product, np.maximum(a @ a.T, 0), atol=1e-5)
