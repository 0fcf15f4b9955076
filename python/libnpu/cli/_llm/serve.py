"""`npu llm --requests` and `--rate`: what a stream of requests would see."""

from __future__ import annotations

import argparse

from libnpu._llm import requests as traffic
from libnpu._llm import serving, summary
from libnpu._llm.batch import Limits
from libnpu._llm.engine import Timer
from libnpu._llm.server import Policy, Server, Timeline
from libnpu._outputs import Output
from libnpu._report import plain
from libnpu.cli import _inputs, _programs
from libnpu.cli._llm import models
from libnpu.cli._progress import Progress


def serve(args: argparse.Namespace, report: Output | None, plot: Output | None) -> None:
    study = _Study(args)
    goals = {"p99_ttft_ms": args.max_ttft_ms, "p99_tpot_ms": args.max_tpot_ms}
    goals = {name: most for name, most in goals.items() if most is not None}
    if goals:
        rate, found, is_limited = serving.highest_rate(
            study.at_rate,
            lambda figures: all(figures[name] <= most for name, most in goals.items()),
            args.rate or traffic.rate_of(study.requests) or 1.0,
        )
        found["highest_rate"] = rate if is_limited else None
        found["notes"].append(_verdict(rate, is_limited))
    else:
        found = study.at_rate(args.rate)
    if report:
        report.write(plain.dump(found))
    if plot:
        plot.write(summary.draw(found, study.timelines[found["rate"]]))
    print(summary.render(found))


class _Study:
    """A model on its chips. It keeps its programs from one rate to the next."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.requests, self.target = _requests(args), models.chosen_target(args)
        self.timelines: dict[float | None, Timeline] = {}
        sources = models.open_sources(args, needs_weights=False)
        self._args, self._policy = args, _policy(args, self.target.clock_mhz)
        self._models = models.load(args, sources, self.target.chips, has_values=False)
        experts = sources["model"].config.experts
        self._notes = [*sources["model"].notes, *_assumptions(args, experts)]
        with _programs.blaming(args.model):
            limits = serving.limits_for(
                self._models, self.target, self.requests, args.batch_tokens, self._policy
            )
        self._set_limits(limits)

    def _set_limits(self, limits: Limits) -> None:
        self._limits = limits
        self._timers = [Timer(model, limits, self.target) for model in self._models]

    def at_rate(self, rate: float | None) -> summary.Summary:
        requests = self.requests if rate is None else traffic.at_rate(self.requests, rate)
        main, *drafts = self._timers
        server = Server(main, next(iter(drafts), None), self._limits, self._policy)
        with Progress(0, len(requests), "requests") as progress:
            longest = self._models[0].config.max_positions
            timeline = server.serve(requests, longest, progress.advance)
        if not timeline.steps:
            raise ValueError(f"no request can ever fit; for the first, {timeline.jobs[0].refusal}")
        if (peak := serving.peak_of(self._models, self._limits, timeline)) > self.target.hbm.bytes:
            self._set_limits(serving.refitted(self._models, self.target, self._limits, peak))
            return self.at_rate(rate)
        rate = rate or traffic.rate_of(requests)
        self.timelines[rate] = timeline
        return (
            models.heading(self._args, "serving", self.target)
            | {"rate": rate, "notes": [*self._notes], "hbm_peak_bytes": peak}
            | summary.summarize(timeline, self._limits, self._policy, self.target)
        )


def _policy(args: argparse.Namespace, clock_mhz: int) -> Policy:
    return Policy(
        sequences=args.batch_sequences,
        clock_mhz=clock_mhz,
        host_ns=args.host_us * 1e3,
        guesses=0 if args.acceptance is None else args.speculate,
        acceptance=args.acceptance or 0,
        seed=args.seed,
    )


def _requests(args: argparse.Namespace) -> list[traffic.Request]:
    if args.requests is None:
        if args.count > traffic.MAX_REQUESTS:
            raise ValueError(f"--count may be at most {traffic.MAX_REQUESTS:,}")
        return traffic.poisson(args.count, args.prompt_tokens, args.tokens, args.seed)
    data = _inputs.read(args.requests, _inputs.Kind.REQUESTS)
    with _programs.blaming(args.requests):
        return traffic.read_requests(data)


def _assumptions(args: argparse.Namespace, experts: int) -> list[str]:
    notes = []
    if experts:
        notes.append("Assumed: a step's tokens choose their experts evenly.")
    if args.acceptance is not None and not args.draft:
        notes.append("Assumed: drafting costs nothing, since there is no --draft.")
    if not args.host_us:
        notes.append("Assumed: the host takes no time; --host-us gives it some for each step.")
    return notes


def _verdict(rate: float, is_limited: bool) -> str:
    if not rate:
        return "No rate meets those latencies. These figures are for requests far apart."
    if not is_limited:
        return "Every rate meets those latencies. More requests would show the limit."
    return f"The highest rate that meets those latencies is {rate:.3g} requests a second, as here."
