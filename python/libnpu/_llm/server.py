"""A server of requests, a step at a time.

Each step first serves the running sequences, oldest first, and then admits waiting ones while it
has tokens and pages to spare. So decoding goes on while a long prompt is read in chunks. When pages
run out, the newest sequence gives its own up, and is read again later.
"""

from __future__ import annotations

import dataclasses
import random
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from libnpu._llm.batch import PAGE, Limits, Run, pages_for
from libnpu._llm.engine import Result
from libnpu._llm.requests import Request


class Runner(Protocol):
    def run(self, runs: Sequence[Run]) -> Result: ...


class Policy(NamedTuple):
    sequences: int
    clock_mhz: int
    # The host's own time for each step.
    host_ns: float = 0
    # The tokens drafted for each step, and the chance of each if those before it were right.
    guesses: int = 0
    acceptance: float = 0
    seed: int = 0


@dataclasses.dataclass(eq=False)
class Job:
    number: int
    request: Request
    # When each of its tokens appeared.
    times_ns: list[float] = dataclasses.field(default_factory=list)
    refusal: str = ""
    cached: int = 0
    pages: list[int] = dataclasses.field(default_factory=list)

    @property
    def unread(self) -> int:
        return self.request.input_tokens + len(self.times_ns) - self.cached

    @property
    def remaining(self) -> int:
        return self.request.output_tokens - len(self.times_ns)


class Step(NamedTuple):
    start_ns: float
    cycles: int
    sequences: int
    tokens: int
    pages: int  # In use.


class Timeline(NamedTuple):
    jobs: list[Job]
    steps: list[Step]
    joules: float
    preemptions: int
    hbm_peak_bytes: int


def length_of(request: Request) -> int:
    """The last token is never read."""
    return request.input_tokens + request.output_tokens - 1


class Server:
    def __init__(self, main: Runner, draft: Runner | None, limits: Limits, policy: Policy) -> None:
        self._main, self._draft, self._limits, self._policy = main, draft, limits, policy
        self._random = random.Random(policy.seed)
        self._free = list(range(limits.pages))[::-1]
        self._waiting: deque[Job] = deque()
        self._running: list[Job] = []
        self._preemptions = 0

    def serve(
        self, requests: Sequence[Request], max_positions: int, on_done: Callable[[], object]
    ) -> Timeline:
        jobs = [Job(number, request) for number, request in enumerate(requests, 1)]
        for job in jobs:
            job.refusal = self._why_never(length_of(job.request), max_positions)
            if job.refusal:
                on_done()
        arriving = deque(
            sorted((j for j in jobs if not j.refusal), key=lambda j: j.request.arrival_ns)
        )
        # Floats could not hold the nanoseconds of a date.
        origin = arriving[0].request.arrival_ns if arriving else 0
        for job in jobs:
            job.request = job.request._replace(arrival_ns=job.request.arrival_ns - origin)
        now, joules, peak, steps = 0.0, 0.0, 0, list[Step]()
        while arriving or self._waiting or self._running:
            if not (self._waiting or self._running):
                now = max(now, arriving[0].request.arrival_ns)
            while arriving and arriving[0].request.arrival_ns <= now:
                self._waiting.append(arriving.popleft())
            plan = self._plan()
            results = self._launch(plan)
            cycles, used = sum(r.cycles for r in results), self._limits.pages - len(self._free)
            steps.append(Step(now, cycles, len(plan), sum(plan.values()), used))
            now += cycles * 1e3 / self._policy.clock_mhz + self._policy.host_ns
            joules += sum(result.joules for result in results)
            peak = max(peak, results[-1].hbm_bytes)
            for job, count in plan.items():
                self._advance(job, count, now)
                if not job.remaining:
                    self._release(job)
                    on_done()
        return Timeline(jobs, steps, joules, self._preemptions, peak)

    def _why_never(self, length: int, max_positions: int) -> str:
        if length > max_positions:
            return f"it has {length:,} tokens, and the model takes {max_positions:,}"
        if length > (room := self._limits.pages * PAGE):
            return f"it has {length:,} tokens, and the cache in HBM holds {room:,}"
        return ""

    def _plan(self) -> dict[Job, int]:
        """The tokens that each sequence has in the next step."""
        plan: dict[Job, int] = {}
        budget, preemptions = self._limits.tokens, self._preemptions
        for job in self._running:  # The list shrinks from its end.
            if not budget:
                break
            count = min(self._wanted(job), budget)
            while job in self._running and not self._reserve(job, count):
                self._preempt(self._running[-1])
            if job in self._running:
                plan[job], budget = count, budget - count
        while self._waiting and budget and preemptions == self._preemptions:
            job = self._waiting[0]
            # A prompt that could not be finished would only be thrown out again.
            has_room = pages_for(job.unread) <= len(self._free)
            if len(self._running) == self._policy.sequences or not has_room:
                break
            count = min(job.unread, budget)
            self._reserve(job, count)
            self._running.append(self._waiting.popleft())
            plan[job], budget = count, budget - count
        return plan

    def _wanted(self, job: Job) -> int:
        is_decoding = job.unread == 1 and job.times_ns
        return 1 + min(self._policy.guesses, job.remaining - 1) if is_decoding else job.unread

    def _reserve(self, job: Job, count: int) -> bool:
        lacking = pages_for(job.cached + count) - len(job.pages)
        if lacking <= len(self._free):
            job.pages += [self._free.pop() for _ in range(lacking)]
            return True
        return False

    def _release(self, job: Job) -> None:
        self._running.remove(job)
        self._free += job.pages
        job.pages, job.cached = [], 0

    def _preempt(self, job: Job) -> None:
        self._release(job)
        self._waiting.appendleft(job)
        self._preemptions += 1

    def _launch(self, plan: dict[Job, int]) -> list[Result]:
        def run(job: Job, offset: int, count: int, predictions: int) -> Run:
            return Run([job.number % 2] * count, job.cached + offset, job.pages, predictions)

        results = []
        # The draft reads what is new, and then its own guesses, one at a time.
        for offset in range(self._policy.guesses if self._draft else 0):
            drafts = [
                run(job, offset, 1, 1) if count > job.unread else run(job, 0, count, 0)
                for job, count in plan.items()
                if not offset or count > job.unread + offset
            ]
            if drafts and self._draft:
                results.append(self._draft.run(drafts))
        runs = [run(job, 0, n, max(n - job.unread + 1, 0)) for job, n in plan.items()]
        return [*results, self._main.run(runs)]

    def _advance(self, job: Job, count: int, now: float) -> None:
        if count < job.unread:
            job.cached += count
            return
        accepted = 0
        while accepted < count - job.unread and self._random.random() < self._policy.acceptance:
            accepted += 1
        job.cached += job.unread + accepted
        job.times_ns += [now] * (1 + accepted)
