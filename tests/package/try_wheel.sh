#!/usr/bin/env bash
# Installs libnpu outside the checkout in each way that docs/installing.md gives, and runs
# check_install.sh on each. The argument is the Python to use.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
checkout=$(cd "$here/../.." && pwd)
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$1" -m venv "the env"
PATH="$work/the env/bin:$PATH"
unset PYTHONPATH

# Each build unpacks the sources into a new temporary folder. With these, ccache sees the same
# relative paths and flags as in the Makefile's builds, and only plugin/ is compiled again.
export TMPDIR=$work CCACHE_BASEDIR=$work SKBUILD_BUILD_DIR=build/package
export SKBUILD_CMAKE_DEFINE=NPU_WERROR=${WERROR:-OFF}

# The wheel is built from the sdist, as pip would build it, so this tries both.
python -m pip install --quiet build
python -m build --outdir dist "$checkout" > build.log || { cat build.log; exit 1; }
python -m pip install --quiet dist/libnpu-*.whl
"$here/check_install.sh" base

# This installs the last commit, without any changes that have been made since.
url=$(python -c 'import pathlib, sys; print(pathlib.Path(sys.argv[1]).as_uri())' "$checkout")
python -m pip uninstall --quiet --yes libnpu
python -m pip install --quiet "git+$url"
python -m pip install --quiet "libnpu[llm]"
"$here/check_install.sh" llm
