"""What a stream of requests saw: as figures, as a table and as a plot."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from libnpu import _text
from libnpu._llm.batch import PAGE, Limits
from libnpu._llm.server import Job, Policy, Timeline
from libnpu._report import chart
from libnpu._report.estimates import Counts, joules_by_part
from libnpu._report.markup import Markup
from libnpu._report.table import abridged, paragraphs
from npu_visa.target import Target

Summary = dict[str, Any]

_LATENCIES = {"ttft": "to the first token", "tpot": "a token, by request", "itl": "between tokens"}
_STATISTICS = "mean", "p50", "p90", "p99"
_PANEL_WIDTH, _PLOT_WIDTH, _PLOT_HEIGHT, _MAX_POINTS = 440, 340, 260, 400


def summarize(timeline: Timeline, limits: Limits, policy: Policy, target: Target) -> Summary:
    served = [job for job in timeline.jobs if not job.refusal]
    seconds = max(job.times_ns[-1] for job in served) / 1e9
    busy = sum(step.cycles for step in timeline.steps) / (policy.clock_mhz * 1e6)
    idle = joules_by_part(target, Counts(max(seconds - busy, 0), *[0] * (len(Counts._fields) - 1)))
    tokens = sum(job.request.output_tokens for job in served)
    figures = {
        "requests": len(timeline.jobs),
        "served": len(served),
        "seconds": seconds,
        "busy_seconds": busy,
        "input_tokens": sum(job.request.input_tokens for job in served),
        "output_tokens": tokens,
        "requests_per_s": len(served) / seconds,
        "output_tokens_per_s": tokens / seconds,
        "joules_per_token": (timeline.joules + target.chips * sum(idle.values())) / tokens,
    }
    for name, values in _latencies(served).items():
        found = [np.mean(values), *np.percentile(values, [50, 90, 99])] if values else [0] * 4
        figures |= {f"{kind}_{name}_ms": float(x) / 1e6 for kind, x in zip(_STATISTICS, found)}
    return figures | {
        "cache_tokens": limits.pages * PAGE,
        "peak_cache_tokens": max(step.pages for step in timeline.steps) * PAGE,
        "preemptions": timeline.preemptions,
        "refused": [{"request": j.number, "reason": j.refusal} for j in timeline.jobs if j.refusal],
        "timeline": [
            {"request": job.number, **job.request._asdict()}
            | {"first_token_ns": job.times_ns[0], "last_token_ns": job.times_ns[-1]}
            for job in served
        ],
        "steps": [step._asdict() for step in timeline.steps],
    }


def _latencies(jobs: Sequence[Job]) -> dict[str, list[float]]:
    times = [job.times_ns for job in jobs if len(job.times_ns) > 1]
    return {
        "ttft": [job.times_ns[0] - job.request.arrival_ns for job in jobs],
        "tpot": [(each[-1] - each[0]) / (len(each) - 1) for each in times],
        "itl": [b - a for each in times for a, b in itertools.pairwise(each)],
    }


def title(s: Summary) -> str:
    chips = f"{s['chips']} chips of " if s["chips"] > 1 else ""
    served = f"{s['served']:,} of {_text.counted(s['requests'], 'request')}"
    return f"{served} on {chips}{s['target']['name']}, {s['model']} in {s['precision']}"


def render(s: Summary) -> str:
    steps = s["steps"]
    rows = {
        "throughput": f"{s['output_tokens_per_s']:,.1f} output tokens a second, "
        f"{s['requests_per_s']:,.2f} requests a second",
        "time": f"{_text.time(s['seconds'])} in {_text.counted(len(steps), 'step')}, "
        f"at work {_text.percent(s['busy_seconds'], s['seconds'])} of it",
        "batch": f"{np.mean([step['sequences'] for step in steps]):,.1f} sequences on average, "
        f"{max(step['sequences'] for step in steps):,} at most",
        "cache": f"{s['peak_cache_tokens']:,} of {s['cache_tokens']:,} tokens at most, "
        f"{_text.counted(s['preemptions'], 'preemption')}",
        "energy": f"{_text.energy(s['joules_per_token'])} an output token, an estimate",
    }
    latencies = [["latency, ms", *_STATISTICS]]
    for name, words in _LATENCIES.items():
        latencies.append([words, *(f"{s[f'{kind}_{name}_ms']:,.2f}" for kind in _STATISTICS)])
    refused = [f"Request {r['request']} can never fit: {r['reason']}." for r in s["refused"]]
    figures = _text.columns([["", *row] for row in rows.items()], left=(1, 2))
    return paragraphs(
        [[title(s), *figures], _text.columns(latencies), [*abridged(refused), *s["notes"]]]
    )


def draw(s: Summary, timeline: Timeline) -> Markup:
    latencies = _latencies([job for job in timeline.jobs if not job.refusal])
    share = chart.linear_axis("share that took no longer", 1, "{:.0%}".format)
    marks = [chart.text(title(s), 20, 24, font_size=14, font_weight="bold")]
    for panel, name in enumerate(("ttft", "itl")):
        shares = np.linspace(0, 1, _MAX_POINTS)
        times = np.quantile(latencies[name] or [0], shares) / 1e9
        across = chart.linear_axis(f"time {_LATENCIES[name]}", times[-1], _text.time)
        marks += _panel(panel, across, share, [*zip(times, shares)])
    steps = timeline.steps[:: -(-len(timeline.steps) // (4 * _MAX_POINTS))]
    batch = [(step.start_ns / 1e9, step.sequences) for step in steps]
    up = chart.linear_axis("sequences in a step", max(5, *(n for _, n in batch)), "{:g}".format)
    marks += _panel(2, chart.linear_axis("time", s["seconds"], _text.time), up, batch)
    return chart.picture(title(s), 3 * _PANEL_WIDTH + 30, _PLOT_HEIGHT + 124, marks)


def _panel(
    number: int, across: chart.Axis, up: chart.Axis, points: Sequence[tuple[float, float]]
) -> Iterator[Markup]:
    frame = chart.Frame(number * _PANEL_WIDTH + 70, 64, _PLOT_WIDTH, _PLOT_HEIGHT, across, up)
    yield from frame.axes()
    yield frame.line(points, stroke=chart.COLOURS[0], stroke_width=2)
