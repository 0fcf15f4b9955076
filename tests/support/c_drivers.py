"""Builds a driver as its vendor would: outside the tree, against the installed header."""

import shutil
import subprocess
from pathlib import Path

from libnpu import _native

INCLUDE = Path(_native.__file__).parent / "include"
STRICT = "-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror"


def build_driver(source, folder, *flags):
    copy = Path(shutil.copy(source, folder))
    library = copy.with_suffix(".so")
    command = ["cc", *STRICT, *flags, "-shared", "-fPIC", "-I", INCLUDE, copy, "-o", library]
    subprocess.run(command, check=True)
    return library
