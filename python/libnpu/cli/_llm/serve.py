"""`npu llm --requests` and `--rate`: what a stream of requests would see."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Sequence

from libnpu._llm import requests as traffic
from libnpu._llm import serving, summary
from libnpu._llm.engine import Engine, Timer
from libnpu._llm.server import Policy, Runner, Server, Timeline
from libnpu._outputs import Output
from libnpu._report import plain
from libnpu.cli import _inputs, _programs
from libnpu.cli._llm import models
from libnpu.cli._progress import Progress


def serve(args: argparse.Namespace, report: Output | None, plot: Output | None) -> None:
    requests, target = _requests(args), models.chosen_target(args)
    sources = models.open_sources(args, needs_weights=args.execute)
    guesses = 0 if args.acceptance is None else args.speculate
    policy = Policy(
        args.batch_sequences, target.clock_mhz, args.host_us * 1e3, guesses, args.acceptance or 0, args.seed
    )
    loaded = models.load(args, sources, target.chips, has_values=args.execute)
    with _programs.blaming(args.model):
        limits = serving.limits_for(loaded, target, requests, args.batch_tokens, policy)
    notes = [*sources["model"].notes, *_assumptions(args, sources["model"].config.experts)]
    timelines: dict[float | None, Timeline] = {}

    with models.devices(target) if args.execute else contextlib.nullcontext([]) as devices:
        runners: Sequence[Runner] = [
            Engine(model, limits, devices) if args.execute else Timer(model, limits, target)
            for model in loaded
        ]

        def at(rate: float | None) -> summary.Summary:
            given = requests if rate is None else traffic.at_rate(requests, rate)
            server = Server(runners[0], next(iter(runners[1:]), None), limits, policy)
            with Progress(0, len(given), "requests") as progress:
                timeline = server.serve(given, loaded[0].config.max_positions, progress.advance)
            if not timeline.steps:
                raise ValueError(f"no request can ever fit; as for the first, {timeline.jobs[0].refusal}")
            timelines[rate] = timeline
            start = models.heading(args, "serving", target) | {"rate": rate or traffic.rate_of(given)}
            return start | {"notes": notes} | summary.summarize(timeline, limits, policy, target)

        goals = {"p99_ttft_ms": args.max_ttft_ms, "p99_tpot_ms": args.max_tpot_ms}
        goals = {name: most for name, most in goals.items() if most is not None}
        if goals:
            first = args.rate or traffic.rate_of(requests) or 1.0
            rate, found, is_limited = serving.highest_rate(
                at, lambda figures: all(figures[name] <= most for name, most in goals.items()), first
            )
            found = {"highest_rate": rate if is_limited else None} | found
            notes.append(_verdict(rate, is_limited))
        else:
            found = at(args.rate)

    if report:
        report.write(plain.dump({"format": found["format"]} | found))
    if plot:
        plot.write(summary.draw(found, timelines[found["rate"] if goals else args.rate]))
    print(summary.render(found))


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
    if experts and not args.execute:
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
