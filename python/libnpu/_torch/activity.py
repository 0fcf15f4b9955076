"""What torch_xla did that a report's cycles do not explain. This imports neither it nor torch."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator

from libnpu._text import counted
from libnpu._torch.launches import running_bindings

# It is how `.item()` reads a value.
_READ = "aten::_local_scalar_dense"
_COMPILES, _SYNCS = "UncachedCompile", "MarkStep"
# A loop's first trips may each compile, and a program may read a few values as it goes.
_FEW = 5


class Activity:
    """From the time that it is made."""

    def __init__(self) -> None:
        self._before = _counters()

    def notes(self, launches: int) -> list[str]:
        return [*self.host_ops(), *_repeats(self._counts(), launches)]

    def host_ops(self) -> Iterator[str]:
        for name, count in self._counts().most_common():
            if "::" in name and not name.startswith("xla::") and name != _READ:
                times = counted(count, "time")
                yield f"torch_xla ran {name} on the host, {times}. No cycles are counted for it."

    def _counts(self) -> Counter[str]:
        now = _counters()
        # If some have fallen, the user has cleared them.
        return now if self._before - now else now - self._before


def _counters() -> Counter[str]:
    bindings = running_bindings()
    names = bindings._xla_counter_names() if bindings else ()
    return Counter({name: bindings._xla_counter_value(name) or 0 for name in names})


def _repeats(counts: Counter[str], launches: int) -> Iterator[str]:
    compiles, syncs = counts[_COMPILES], counts[_SYNCS]
    is_lazy = counts["CachedCompile"] + compiles and not running_bindings()._get_use_eager_mode()
    keeps_compiling = compiles > max(_FEW, launches // 3)
    if not is_lazy or not (keeps_compiling or launches > _FEW + 3 * syncs):
        return
    yield (
        f"torch_xla compiled {counted(compiles, 'program')} for {launches:,} launches and "
        f"{counted(syncs, 'sync')}. Each new shape compiles, and each value that is read computes "
        "again whatever it needs that no torch_xla.sync() has kept."
    )
    if "transformers.generation.utils" in sys.modules:
        yield (
            'For generate(), give cache_implementation="static", leave the inputs on the CPU, '
            "and first add this line: model.register_forward_hook(lambda *_: torch_xla.sync())"
        )
