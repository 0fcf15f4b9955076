"""Points evaluated by the workers of a Dask cluster."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator, Sequence

from libnpu import _extras
from libnpu.cli._sweep.points import Outcome, Point, failure
from libnpu.cli._sweep.study import Study, evaluate

_CONNECT_SECONDS = 10


class Pool:
    def __init__(self, study: Study, address: str) -> None:
        distributed = _extras.load("distributed", "dask", "--scheduler")
        # If the scheduler is lost, the points say so, and Dask's tracebacks would bury that.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._client, self._as_completed = client, distributed.as_completed
        self.width: int = sum(client.nthreads().values())
        if not self.width:
            print(f"npu: waiting for {address} to have a worker", file=sys.stderr)
        # As the result of a task, the study is sent once and survives the loss of a worker.
        self._study = client.submit(_identity, study.encoded, pure=False)

    def outcomes(self, points: Sequence[Point]) -> Iterator[tuple[Point, Outcome]]:
        """As they finish."""
        futures = self._client.map(evaluate, [self._study] * len(points), [*points], pure=False)
        asked = dict(zip(futures, points))
        for future in self._as_completed(futures, loop=self._client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = failure(error)
            yield asked[future], outcome

    def close(self) -> None:
        self._client.close()


def _identity(study: bytes) -> bytes:
    return study
