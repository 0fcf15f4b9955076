#!/usr/bin/env bash
# Builds the sdist and a wheel from that, installs the wheel in a new environment outside the
# checkout, and runs JAX and the command there. The argument is the Python to use.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$1" -m venv "the env"
PATH="$work/the env/bin:$PATH"
python -m pip install --quiet build
python -m build --outdir dist "$checkout" > build.log || { cat build.log; exit 1; }
python -m pip install --quiet dist/libnpu-*.whl

export NPU_CACHE=$work/cache
npu doctor
npu profile --report report.json "$checkout/examples/train_transformer.py" --steps 1
npu report report.json --html
npu run "$checkout/examples/softmax.visa" --timing-only --target tpu-v6e

include=$(python -c 'import libnpu._native as n, os; print(os.path.dirname(n.__file__))')/include
cc -shared -fPIC -I"$include" "$checkout/examples/logging_driver.c" -o logging_driver.so
NPU_DRIVER=./logging_driver.so npu doctor
