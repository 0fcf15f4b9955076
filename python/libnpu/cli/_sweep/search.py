"""Choose which points to try. Optuna's tree-structured Parzen estimator guides it."""

from __future__ import annotations

import math
import warnings
from collections import deque
from collections.abc import Sequence
from itertools import takewhile

from libnpu import _extras
from libnpu.cli._sweep.limits import TIME, Limits
from libnpu.cli._sweep.points import FAILED, Axis, Outcome, Point, joined

# Where a point lies along each axis.
Position = tuple[int, ...]

_SEED = 0


class Search:
    def __init__(self, axes: Sequence[Axis], limits: Limits) -> None:
        optuna = _extras.load("optuna", "search", "--budget")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna, self._axes, self._limits = optuna, axes, limits
        self._ranges = {
            str(number): optuna.distributions.IntDistribution(0, len(axis) - 1)
            for number, axis in enumerate(axes)
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Some versions call this option experimental.
            sampler = optuna.samplers.TPESampler(seed=_SEED, multivariate=True)
        self._study = optuna.create_study(sampler=sampler)
        # Those that have been proposed, and those that cannot be within the limits.
        self._taken: set[Position] = set()

    def position_of(self, point: Point) -> Position | None:
        settings = ({key: point[key] for key in axis[0] if key in point} for axis in self._axes)
        pairs = [*zip(self._axes, settings)]
        if joined(s for _, s in pairs) != point or any(s not in axis for axis, s in pairs):
            return None
        return tuple(axis.index(setting) for axis, setting in pairs)

    def propose(self, count: int) -> list[Point]:
        """New points that may be within the limits. There are fewer if no more are left."""
        return [*takewhile(bool, (self._next() for _ in range(count)))]

    def _next(self) -> Point:
        trial = self._study.ask(self._ranges)
        self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
        return self._nearest_open(tuple(trial.params[name] for name in self._ranges))

    def _nearest_open(self, start: Position) -> Point:
        """The best chips lie at the limits, and a step back from beyond them lands there."""
        queue, seen = deque([start]), {start}
        while queue:
            position = queue.popleft()
            point = joined(axis[step] for axis, step in zip(self._axes, position))
            if position not in self._taken:
                self._taken.add(position)
                if self._limits.foregone(point) is None:
                    return point
            for number, axis in enumerate(self._axes):
                for step in (position[number] + 1, position[number] - 1):
                    neighbour = (*position[:number], step, *position[number + 1 :])
                    if 0 <= step < len(axis) and neighbour not in seen:
                        seen.add(neighbour)
                        queue.append(neighbour)
        return {}

    def learn(self, point: Point, outcome: Outcome) -> None:
        position = self.position_of(point)
        assert position is not None
        self._taken.add(position)
        if outcome.status != FAILED:
            trial = self._optuna.trial.create_trial(
                params=dict(zip(self._ranges, position)),
                distributions=self._ranges,
                value=self._badness(outcome),
            )
            self._study.add_trial(trial)

    def _badness(self, outcome: Outcome) -> float:
        """The estimator uses only the order. Any that is within the limits is ahead of the rest."""
        if TIME.figure not in outcome.figures:
            return math.inf
        excess = max(self._limits.excesses(outcome).values(), default=0)
        return excess if excess > 0 else -1 / (outcome.figures[TIME.figure] or math.ulp(1))
