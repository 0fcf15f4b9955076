"""What is installed, and whether libnpu is tested with it. This imports none of it.

The plugin and the compiler lean on JAX's internals, and jaxlib may abort if a plugin lacks
something that it wants. So with a JAX out of range, the NPU starts only if it is asked for.
"""

from __future__ import annotations

import functools
import logging
import os
import re
import sys

# As in pyproject.toml.
OLDEST_JAX, NEWEST_JAX = "0.10.2", "0.12.2"


def installed(package: str) -> str:
    """A package's version, or "" if it is absent. That of one that is imported costs nothing."""
    if version := getattr(sys.modules.get(package), "__version__", None):
        return str(version)
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def jax_fault() -> str | None:
    """What is wrong and how to mend it, or None if jax and jaxlib are both in the range."""
    for package in ("jax", "jaxlib"):
        version = installed(package)
        if not _release(OLDEST_JAX) <= _release(version) <= _release(NEWEST_JAX):
            wanted = f"jax>={OLDEST_JAX},<={NEWEST_JAX}"
            return (
                f"the NPU needs {package} {OLDEST_JAX} to {NEWEST_JAX}, but it is "
                f"{version or 'not installed'}. Run: pip install '{wanted}'"
            )
    return None


def is_npu_asked_for() -> bool:
    config = getattr(sys.modules.get("jax"), "config", None)
    platforms = config.jax_platforms if config else os.environ.get("JAX_PLATFORMS")
    return "npu" in (platforms or "").split(",")


@functools.cache
def warn_once(message: str) -> None:
    # A filter that makes errors of warnings would turn `warnings.warn` against a CPU program.
    logging.getLogger("libnpu").warning("libnpu: %s", message)


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
