"""Points evaluated by the workers of a Dask cluster."""

from __future__ import annotations

import logging
import sys
from collections.abc import Generator, Mapping

from libnpu.cli._sweep.points import Outcome, Point, failure
from libnpu.cli._sweep.study import Study, evaluate

_CONNECT_SECONDS = 10


def outcomes(
    study: Study, points: Mapping[str, Point], address: str
) -> Generator[tuple[str, Outcome], None, None]:
    """Each point's name and outcome, as it finishes."""
    try:
        import distributed
    except ImportError:
        raise ValueError(
            "--scheduler needs Dask; install libnpu's extra `dask`, or `pip install distributed`"
        ) from None
    # If the scheduler is lost, the points say so, and Dask's tracebacks would bury that.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            print(f"npu: waiting for {address} to have a worker", file=sys.stderr)
        # As the result of a task, the study is sent once and survives the loss of a worker.
        shared = client.submit(_identity, study.encoded, pure=False)
        futures = client.map(evaluate, [shared] * len(points), list(points.values()), pure=False)
        names = dict(zip(futures, points))
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = failure(error)
            yield names[future], outcome


def _identity(study: bytes) -> bytes:
    return study
