"""How much a program may put in each memory on the chip."""

from __future__ import annotations

from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.rounding import round_up
from npu_compiler.job import Job
from npu_visa.program import Space
from npu_visa.target import Target

_MIN_ALIGNMENT = 64
# Tensors in the cores are dealt out in pages of so many alignments. An odd count keeps rows of any
# round pitch from all falling to the same few cores.
_PAGE_UNITS, _MIN_PAGES = (17, 5, 1), 32


def alignment_of(target: Target) -> int:
    return round_up(target.hbm.burst_bytes, _MIN_ALIGNMENT)


def length_of(tensor: Tensor, target: Target) -> int:
    return round_up(tensor.bytes, alignment_of(target))


def page_of(target: Target) -> int:
    pages = (count * _MIN_ALIGNMENT for count in _PAGE_UNITS)
    return next((p for p in pages if p * _MIN_PAGES <= target.sram.bytes), _MIN_ALIGNMENT)


def capacities_of(job: Job, lent_bytes: int) -> dict[Space, int]:
    """The bytes that each memory on the chip has for intermediates, if it has any.

    Arguments and results that lie in L2 have taken their part of it already.
    """
    target, (arguments, results) = job.target, job.signature
    own = (b for b in (*arguments, *results) if b.space is Space.L2 and not b.alias)
    l2 = target.l2.bytes - sum(buffer.bytes for buffer in own)
    if job.options.l2_bytes is not None:
        l2 = min(l2, job.options.l2_bytes)
    cores = (lent_bytes - lent_bytes % page_of(target)) * target.cores
    return {space: size for space, size in ((Space.L2, l2), (Space.CORES, cores)) if size > 0}
