#!/usr/bin/env bash
# Uses the libnpu that is on PATH, from an empty folder. The argument says how it was installed:
# `base` with no extras, or `llm` with that one.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp --directory)
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$work"' EXIT
cd "$work"
export NPU_CACHE=$work/cache

fail() {
  echo "$0: $*" >&2
  exit 1
}

runs_jax_and_the_command() {
  npu doctor
  npu profile --report report.json "$checkout/examples/train_transformer.py" --steps 1
  npu report report.json --html
  npu run "$checkout/examples/softmax.visa" --timing-only --target tpu-v6e
  npu conform --only program.dense_layer
}

runs_a_driver_built_against_its_header() {
  local package
  package=$(python -c 'import libnpu._native as n, os; print(os.path.dirname(n.__file__))')
  cc -shared -fPIC -I"$package/include" "$checkout/examples/logging_driver.c" -o logging_driver.so
  NPU_DRIVER=./logging_driver.so npu doctor
}

runs_jax_through_the_socket() {
  npu device npu.sock --target edge &
  server=$!
  timeout 60 sh -c 'until [ -S npu.sock ]; do sleep 0.1; done'
  NPU_DRIVER=unix:npu.sock python - << 'END'
import jax, numpy as np

npu = jax.devices("npu")[0]
assert npu.device_kind == "NPU edge", npu.device_kind
x = np.arange(35, dtype=np.float32).reshape(5, 7)
np.testing.assert_array_equal(jax.jit(lambda x: x @ x.T)(jax.device_put(x, npu)), x @ x.T)
END
}

serves_requests() {
  mkdir model
  cp "$checkout/tests/formats/outputs_v1/config.json" model
  npu llm model --requests "$checkout/tests/formats/outputs_v1/requests.csv" --report serving.json
  grep --quiet output_tokens_per_s serving.json
}

brings_nothing_heavy() {
  local package
  for package in torch torch_xla tensorflow optuna distributed; do
    python -c "import importlib.util as u; assert not u.find_spec('$package')" ||
      fail "$package is installed"
  done
}

# The command must fail with no traceback, and name the extra that it needs.
needs_extra() {
  local extra=$1 output
  shift
  if output=$("$@" 2>&1); then fail "$* runs without the extra $extra"; fi
  [[ $output == *"extra \`$extra\`"* && $output != *Traceback* ]] ||
    fail "$* does not name the extra $extra: $output"
}

names_missing_extras() {
  local sweep=(npu sweep "$checkout/examples/softmax.visa" --vary cores=1,2,4)
  mkdir saved
  touch model/model.safetensors model.gguf saved/saved_model.pb
  needs_extra llm npu llm model --prompt-ids 1,2,3 --tokens 2
  needs_extra llm npu llm model.gguf --rate 1
  needs_extra search "${sweep[@]}" --budget 2
  needs_extra dask "${sweep[@]}" --scheduler inproc://none
  needs_extra tensorflow npu compile saved
  needs_extra examples python "$checkout/examples/gpt2.py"
  needs_extra examples python "$checkout/examples/resnet_int8.py"
}

generates_tokens() {
  PYTHONPATH=$checkout/tests/support python -c \
    'import language_models, pathlib; language_models.save_random(pathlib.Path("random"))'
  npu llm random --prompt-ids 1,2,3 --tokens 2 --precision f32 --compare | tee generated.txt
  grep --quiet "same token at 2 of 2 steps" generated.txt
}

brings_nothing_heavy
runs_jax_and_the_command
runs_a_driver_built_against_its_header
runs_jax_through_the_socket
serves_requests
case $1 in
  base) names_missing_extras ;;
  llm) generates_tokens ;;
  *) fail "give base or llm" ;;
esac
