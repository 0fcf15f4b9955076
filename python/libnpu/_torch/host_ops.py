"""What torch_xla did that a report's cycles do not show. This imports neither it nor torch."""

from __future__ import annotations

from collections import Counter

from libnpu._text import counted
from libnpu._torch.launches import running_bindings

# It is how `.item()` reads a value.
_READ = "aten::_local_scalar_dense"


class HostOps:
    """From the time that it is made."""

    def __init__(self) -> None:
        self._before = _counts()

    def notes(self) -> list[str]:
        before, now = self._before, _counts()
        if before - now:  # The user has cleared the counters.
            before = Counter()
        return [
            f"torch_xla ran {op} on the host, {counted(times, 'time')}. No cycles are counted for it."
            for op, times in (now - before).most_common()
        ]


def _counts() -> Counter[str]:
    bindings = running_bindings()
    names = bindings._xla_counter_names() if bindings else ()
    ops = (name for name in names if "::" in name and not name.startswith("xla::"))
    return Counter({op: bindings._xla_counter_value(op) or 0 for op in ops if op != _READ})
