"""`npu report --html`, read as text and in a browser, and `npu diff`."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import libnpu
from libnpu._report.page import render as render_page
from libnpu.cli import main

HOSTILE = '"><img src=x onerror=alert(1)><script>alert(2)<\\script>&amp;'
BROWSERS = ("chromium", "chromium-browser", "google-chrome")


def model(x, w):
    with jax.named_scope(HOSTILE):
        y = jax.lax.optimization_barrier(x @ w)  # </pre></script><img src=x>
    return jax.lax.optimization_barrier(jnp.tanh(y)).sum()


@pytest.fixture(scope="module")
def report():
    target = libnpu.load_target("tiny")
    target = type(target)(**vars(target) | {"name": f"</title>{HOSTILE}"})
    x = jax.ShapeDtypeStruct((64, 64), np.float32)
    return libnpu.estimate(model, x, x, target=target)


@pytest.fixture(scope="module")
def page_file(report, tmp_path_factory):
    saved = tmp_path_factory.mktemp("page") / "report.json"
    saved.write_text(report.to_json())
    assert main(["report", str(saved), "--html"]) == 0
    return saved.with_suffix(".html")


class Outline(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, text):
        self.texts.append(text)


def test_names_stay_text_and_links_stay_in_the_page(page_file):
    outline = Outline(page_file.read_text())
    assert HOSTILE in outline.texts
    assert any(text.endswith("# </pre></script><img src=x>") for text in outline.texts)
    assert "img" not in outline.tags and outline.tags.count("script") == 1
    assert all(link.startswith(("#kernel-", "data:")) for link in outline.links)


def test_the_ways_to_name_the_page(command):
    command("run softmax.visa --timing-only --report r.json")
    assert command("report --html r.json") == "Wrote r.html.\n"
    command("report r.json --html page.html")
    assert Path("page.html").read_bytes() == Path("r.html").read_bytes()
    assert "already an input" in command.error("report r.json --html r.json")
    assert "name a report" in command.error("report --html")


def test_a_report_of_nothing_has_a_page(npu):
    with libnpu.profile() as profile:
        pass
    assert "Nothing ran on the NPU (tiny)." in Outline(render_page(profile.report)).texts


def test_a_report_quotes_only_files_of_source_code(command):
    Path("notes.txt").write_text("private")
    Path("k.visa").write_text('.kernel k\n.source add at "notes.txt":1\nadd a, a, 1')
    command("run k.visa --report r.json")
    assert "notes.txt" in Path("r.json").read_text()
    assert "private" not in Path("r.json").read_text()


def test_diff_shows_what_changed_and_nothing_else(command):
    command("run softmax.visa --timing-only --report a.json")
    command("run softmax.visa --timing-only --report b.json --set launch_cycles=1020")
    before = json.loads(Path("a.json").read_text())["cycles"]
    lines = [" ".join(line.split()) for line in command("diff a.json b.json").splitlines()]
    assert lines[:3] == ["target tiny tiny", "launch_cycles 20 1020", ""]
    assert f"cycles {before:,} {before + 1000:,} +{1000 / before:.1%}" in lines
    assert lines[-2:] == ["cycles by kernel before after change", "launch 20 1,020 +1,000 +5000.0%"]
    assert "the same figures" in command("diff a.json a.json")
    assert "in.npz: not a report" in command.error("diff a.json in.npz")


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip("there is no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=path, args=offline)


@pytest.fixture
def page(browser, page_file):
    """The page, which must raise no error or dialog, and ask for nothing but itself."""
    page, events = browser.new_page(), []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: events.append(request.url))
    page.goto(page_file.as_uri())
    yield page
    page.close()
    assert events == [page_file.as_uri()]


def test_the_browser_shows_the_summary_and_the_roofline(page, report):
    assert page.title() == f"1 launch on </title>{HOSTILE}, timing only"
    assert f"{report.cycles:,} cycles" in page.inner_text("#summary")
    assert page.get_by_text(HOSTILE, exact=True).is_visible()
    dots = [dot.bounding_box() for dot in page.locator("#roofline circle").all()]
    assert len(dots) == len(report.kernels) - 1
    # The product costs most, does most for a byte and runs fastest.
    assert all(dots[0]["x"] > dot["x"] and dots[0]["y"] < dot["y"] for dot in dots[1:])


def test_kernels_sort_by_value_and_by_text(page, report):
    def column(number):
        return page.locator(f"#kernels td:nth-child({number})").all_inner_texts()

    cycles = sorted(kernel.cycles for kernel in report.kernels)
    for expected in (cycles[::-1], cycles):
        page.click("#kernels th:has-text('cycles')")
        assert column(2) == [f"{each:,}" for each in expected]
    page.click("#kernels th:has-text('limit')")
    limits = [f"compiler ({k.lost_to})" if k.lost_to else k.limited_by for k in report.kernels]
    assert column(7) == sorted(limits)


def test_a_kernel_unfolds_its_assembly_beside_its_source(page):
    row = page.locator("#kernel-0 tr", has=page.locator("pre", has_text="matmul")).first
    assert not row.is_visible()
    page.click("#kernels td a")
    source, assembly = row.locator("td").all()
    assert "optimization_barrier(x @ w)" in source.inner_text()
    assert source.bounding_box()["y"] == assembly.bounding_box()["y"]


def test_the_timeline_zooms(page, report):
    bars, ticks = page.locator("#timeline path").first, page.locator("#timeline .tick")
    width = bars.bounding_box()["width"]
    assert ticks.last.text_content() == f"{report.cycles:,}"
    page.locator("input[name=zoom]").fill("0.5")
    assert bars.bounding_box()["width"] == pytest.approx(width * 1000**0.5, rel=0.01)
    assert ticks.last.text_content() == f"{round(report.cycles / 1000**0.5):,}"
