"""What to install when torch or torch_xla is not as the NPU needs it. This imports neither.

torch_xla is built against one release of torch and against a shared libpython, and declares
neither, so on its own it fails with an undefined symbol or a missing file.
"""

from __future__ import annotations

import sys
import traceback

from libnpu._versions import installed

_RELEASE = "2.9"
_PACKAGES = ("torch", "torch_xla")


def version_advice() -> str | None:
    """None if both packages are of the right release."""
    versions = {package: installed(package) for package in _PACKAGES}
    faults = [
        f"{package} is {version or 'not installed'}"
        for package, version in versions.items()
        if not version.startswith(f"{_RELEASE}.")
    ]
    if not faults:
        return None
    requirements = " ".join(f"'{package}=={_RELEASE}.*'" for package in _PACKAGES)
    return (
        f"the NPU needs torch {_RELEASE} and torch_xla {_RELEASE}, but {' and '.join(faults)}. "
        f"Run: pip install {requirements}"
    )


def explain(error: BaseException) -> None:
    """If the error is a failure to import torch or torch_xla, add a note of what to install."""
    if not _is_failed_import(error):
        return
    advice = _libpython_advice() if "libpython" in str(error) else version_advice()
    if advice and (note := f"libnpu: {advice}") not in getattr(error, "__notes__", ()):
        error.add_note(note)


def _is_failed_import(error: BaseException) -> bool:
    if isinstance(error, ImportError) and error.name in _PACKAGES:
        return True
    return any(
        frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "torch_xla"
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _libpython_advice() -> str:
    library = f"libpython{sys.version_info.major}.{sys.version_info.minor}"
    return (
        f"torch_xla needs the shared library {library}.so.1.0. On Debian or Ubuntu, run: "
        f"apt install {library}. With conda, pyenv or uv, run: "
        f"export LD_LIBRARY_PATH={sys.base_prefix}/lib. If the library is not there, install a "
        "Python that was built with --enable-shared."
    )
