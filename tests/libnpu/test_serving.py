"""Requests, the plan of attention, and the server's schedule."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from libnpu._llm.batch import PAGE, Limits, Run, make_batch, pages_for
from libnpu._llm.engine import Result
from libnpu._llm.requests import Request, read_requests
from libnpu._llm.server import Policy, Server


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("arrival_ns,input_tokens,output_tokens\n1500000000,1200,7", "utf-8"),
        (
            'Output_Tokens,note,arrival_ns,input_tokens\r\n7,é,1.5E+09,"1,200"\r\n,,,\r\n',
            "utf-8-sig",
        ),
        ("PK,arrival_ns,input_tokens,output_tokens\n1,1500000000,1200,7", "utf-8"),
        ("sep=;\narrival_ns;input_tokens;output_tokens;é\n1,50E+09;1.200;7,00;\n", "cp1252"),
        ("arrival_ns\tinput_tokens\toutput_tokens\r1 500 000 000\t1200.0\t7\r", "utf-16"),
    ],
)
def test_requests_as_spreadsheets_save_them(text, encoding):
    assert read_requests(text.encode(encoding)) == [(1_500_000_000, 1200, 7)]


@pytest.mark.parametrize("row", ["-1,2,3", "0,0,3", "0,2.5,3", "0,2", "0,1,200,3", "0,2.000,3"])
def test_a_bad_request_has_its_line(row):
    with pytest.raises(ValueError, match="line 3: "):
        read_requests(f"arrival_ns,input_tokens,output_tokens\n0,1,1\n{row}".encode())


@pytest.mark.parametrize("row", ["250.000;1;1", "1.500;1;1", "1,500;1;1", "0;2,000;1"])
def test_a_mark_that_may_be_decimal_is_not_guessed_at(row):
    with pytest.raises(ValueError, match=r"line 2: .* may or may not be thousands"):
        read_requests(f"arrival_ns;input_tokens;output_tokens\n{row}".encode())


def test_between_commas_a_point_is_decimal():
    text = b'arrival_ns,input_tokens,output_tokens\n250.125,"2,000",1\n"250,125",1,1'
    assert read_requests(text) == [(250, 2000, 1), (250_125, 1, 1)]


def test_a_heading_that_repeats_a_column_has_its_line():
    with pytest.raises(ValueError, match="line 1: two columns are named arrival_ns"):
        read_requests(b"arrival_ns,input_tokens,output_tokens,arrival_ns\n0,1,1,2")


@pytest.mark.parametrize("start", [b"PK\x03\x04\x14\0", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0"])
def test_a_workbook_is_not_taken_for_requests(start):
    with pytest.raises(ValueError, match="save it as CSV"):
        read_requests(start)


lengths = st.one_of(st.integers(1, 9), st.integers(1, 300))


@settings(deadline=None)
@given(st.lists(st.tuples(lengths, st.integers(0, 2500)), min_size=1, max_size=12))
def test_attention_brings_every_token_each_of_its_pages_once(shapes):
    numbers = itertools.count()
    runs = [
        Run([0] * n, at, [*itertools.islice(numbers, pages_for(at + n))], 1) for n, at in shapes
    ]
    batch = make_batch(runs, Limits(next(numbers), 4096, len(runs), max(map(sum, shapes))))
    seen = [[] for _ in batch.tokens]
    for plan in batch.attention.values():
        assert plan.count <= len(plan.pages)
        for first, *window, pages, owners, starts in itertools.islice(zip(*plan[1:]), plan.count):
            for token, (run, position) in enumerate(zip(*window), first):
                seen[token] += pages[(owners == run) & (starts <= position)].tolist()
    for pages, slot, position in zip(seen, batch.slots, batch.positions):
        last = slot // PAGE
        assert pages == (list(range(last - position // PAGE, last + 1)) if slot >= 0 else [])
    assert batch.positions[batch.predicting[: len(runs)]].tolist() == [sum(s) - 1 for s in shapes]


class Counting:
    """A step takes a cycle for each token."""

    def __init__(self, limits):
        self.limits = limits

    def run(self, runs):
        pages = [page for run in runs for page in run.pages]
        assert len(set(pages)) == len(pages) and max(pages) < self.limits.pages
        assert sum(run.predictions for run in runs) <= self.limits.predictions
        make_batch(runs, self.limits)
        return Result(sum(len(run.tokens) for run in runs), 0.0, 0)


def serve(requests, pages=99, tokens=8, **policy):
    run = policy.get("guesses", 0) + 1
    limits = Limits(pages, tokens, 3 * run, pages * PAGE, run)
    draft = Counting(limits) if run > 1 else None
    server = Server(Counting(limits), draft, limits, Policy(3, 1000, **policy))
    return server.serve([Request(*each) for each in requests], 10**6, lambda: None)


def test_a_long_prompt_is_read_in_chunks_while_others_decode():
    timeline = serve([(100, 2, 4), (101, 16, 2), (200, 1, 1)])
    assert [step.tokens for step in timeline.steps] == [2, 8, 8, 3, 1, 1]
    assert [job.times_ns for job in timeline.jobs] == [[2, 10, 18, 21], [21, 22], [101]]


def test_speculation_yields_the_expected_tokens_a_step():
    timeline = serve([(0, 1, 3000)], pages=200, guesses=3, acceptance=0.5)
    assert 3000 / len(timeline.steps) == pytest.approx(1 + 0.5 + 0.25 + 0.125, rel=0.05)


@settings(deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 99), st.integers(1, 70), st.integers(1, 70)), min_size=1),
    st.integers(1, 9),
    st.integers(1, 40),
    st.integers(0, 4),
)
def test_every_request_that_fits_is_served_whole(requests, pages, tokens, guesses):
    timeline = serve(requests, pages, tokens, guesses=guesses, acceptance=0.7)
    for job, (_, inputs, outputs) in zip(timeline.jobs, requests, strict=True):
        assert len(job.times_ns) == (outputs if inputs + outputs - 1 <= pages * PAGE else 0)
        assert (np.diff([job.request.arrival_ns, *job.times_ns]) >= 0).all()
    assert all(step.tokens <= tokens and step.sequences <= 3 for step in timeline.steps)
