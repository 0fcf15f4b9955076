"""Sets a server up on a target, and finds the highest rate that it can take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from libnpu._llm.batch import PAGE, Limits, Run, pages_for
from libnpu._llm.engine import Model, Timer
from libnpu._llm.requests import Request
from libnpu._llm.server import Policy, Timeline, length_of
from libnpu._llm.weights import size_of
from libnpu._text import size
from npu_visa.target import Target

# The search for a rate ends when it is known this closely, or lies this far from the first.
_TOLERANCE, _REACH = 1.02, 2**20


def limits_for(
    models: Sequence[Model],
    target: Target,
    requests: Sequence[Request],
    tokens: int,
    policy: Policy,
) -> Limits:
    """The cache takes what HBM has left in the largest step, or all that the requests can use."""
    run, page_bytes = policy.guesses + 1, sum(model.page_bytes for model in models)
    weights = [size_of(model.weights, model.chips) for model in models]
    _check_fit(sum(weights) + page_bytes, target, "its weights take")
    longest = min(
        models[0].config.max_positions, (target.hbm.bytes - sum(weights)) // page_bytes * PAGE
    )
    lengths = sorted(n for n in map(length_of, requests) if n <= longest) or [1]
    sequences = min(policy.sequences, len(lengths))
    busiest = lengths[-sequences:]
    tokens = min(tokens, 1 << (sum(busiest) + sequences * run).bit_length())
    limits = Limits(sum(map(pages_for, busiest)), tokens, sequences * run, lengths[-1], run)

    trial = limits._replace(pages=min(limits.pages, pages_for(longest)))
    each = [Run([0] * min(tokens, limits.length), 0, range(limits.pages), 1)]
    full = each * (tokens // len(each[0].tokens))
    results = [Timer(model, trial, target).run(full[:sequences]) for model in models]
    held = [own + trial.pages * model.page_bytes for own, model in zip(weights, models)]
    # The models' programs take turns, and so share their working memory.
    fixed = sum(weights) + max(result.hbm_bytes - own for result, own in zip(results, held))
    _check_fit(fixed + page_bytes, target, f"its weights and a step of {tokens:,} tokens take")
    return limits._replace(pages=min(limits.pages, (target.hbm.bytes - fixed) // page_bytes))


def peak_of(models: Sequence[Model], limits: Limits, timeline: Timeline) -> int:
    """The bytes of HBM in the fullest step, with a draft model lying idle."""
    idle = (size_of(m.weights, m.chips) + limits.pages * m.page_bytes for m in models[1:])
    return timeline.hbm_peak_bytes + sum(idle)


def refitted(models: Sequence[Model], target: Target, limits: Limits, peak: int) -> Limits:
    """A smaller step may have needed more working memory than the largest."""
    page_bytes = sum(model.page_bytes for model in models)
    pages = max(limits.pages + (target.hbm.bytes - peak) // page_bytes, limits.pages // 2)
    if not pages:
        _check_fit(peak, target, "its weights and a step take")
    return limits._replace(pages=pages)


def _check_fit(needed: int, target: Target, what: str) -> None:
    if needed > target.hbm.bytes:
        raise ValueError(
            f"it does not fit: {what} {size(needed)} on each chip, and {target.name} has "
            f"{size(target.hbm.bytes)} of HBM; try more --chips or a lower --precision"
        )


def highest_rate(
    serve: Callable[[float], dict[str, Any]], meets: Callable[[dict[str, Any]], bool], first: float
) -> tuple[float, dict[str, Any], bool]:
    """The rate, its report, and whether a higher one was seen to fail. No rate may do: then 0."""
    good, bad, rate = 0.0, float("inf"), first
    reports: dict[float, dict[str, Any]] = {}
    while bad > good * _TOLERANCE and first / _REACH <= rate <= first * _REACH:
        reports[rate] = serve(rate)
        good, bad = (rate, bad) if meets(reports[rate]) else (good, rate)
        rate = bad / 8 if not good else good * 8 if bad == float("inf") else (good * bad) ** 0.5
    return good, reports[good or bad], bad < float("inf")
