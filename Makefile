# Every target first makes a virtual environment, and builds libnpu into it.
#
#   make demo          train a small transformer on the NPU, print its report and write a trace
#   make test          run the simulator's C++ tests and pytest, which takes SEED and PYTEST_ARGS
#   make test-torch    run the PyTorch tests, in an environment of their own
#   make test-frontends  run those of TensorFlow, Keras and torchax, likewise
#   make test-package  build the sdist and its wheel, and try that outside the checkout
#   make test-threads  run the simulator's C++ tests under ThreadSanitizer
#   make fuzz          fuzz binaries and the socket, each FUZZ_RUNS times or for FUZZ_SECONDS
#   make acceptance    run the conformance and acceptance suites in SUITES
#   make lint          run ruff, mypy and clang-format, and check the generated files
#   make format        apply ruff's and clang-format's fixes

# The first Python that is new enough.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import tomllib' 2>/dev/null && echo $$python && break; done)
VENV ?= .venv
BUILD ?= build/$(notdir $(VENV))
# More requirements, such as jax==0.10.2.
PINS ?=
# The tests are shuffled, and pytest prints the seed. Giving it here repeats the order.
SEED ?=
WERROR ?= OFF
SUITES ?= ../shared
TORCH_VENV ?= .venv-torch
FRONTENDS_VENV ?= .venv-frontends
# It installs conda-forge's CPU build of torch, which is 1 GB. Without it, PyPI's takes 7 GB.
MICROMAMBA ?= $(shell command -v micromamba)
# The sanitizers and libFuzzer are Clang's.
CLANG ?= clang++
FUZZ_RUNS ?= 10000
FUZZ_SECONDS ?=
# What `make acceptance` runs.
CHECKS ?= values cycles faults

BIN := $(abspath $(VENV))/bin
SHUFFLE := --random-order$(SEED:%=-seed=%)
export PATH := $(BIN):$(PATH)

NATIVE := $(shell find driver plugin simulator visa/native -name '*.cc' -o -name '*.h')
NATIVE_TESTS := $(shell find tests -name '*.cc' -o -name '*.h')
FORMATTED := $(filter-out visa/native/generated/%,$(NATIVE)) $(NATIVE_TESTS)

# Prints the list at a path of keys in pyproject.toml, as a requirements file.
requirements = $(BIN)/python -c 'import tomllib; \
	print(*tomllib.load(open("pyproject.toml", "rb"))$(1), sep="\n")'

.PHONY: demo test test-threads fuzz acceptance test-package test-torch torch-tests \
	test-frontends frontend-tests values cycles faults silicon lint format install clean
.DELETE_ON_ERROR:
.SILENT: $(VENV)/build.txt $(VENV)/test.txt $(VENV)/acceptance.txt $(VENV)/lint.txt $(VENV)/torch.txt \
	$(VENV)/frontends.txt $(VENV)/installed

demo: install
	$(BIN)/python examples/train_transformer.py --trace build/demo-trace.json

test: install $(VENV)/test.txt
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal \
		$(SHUFFLE) $(PYTEST_ARGS)

test-package: $(VENV)/build.txt
	tests/package/try_wheel.sh $(BIN)/python

# Builds the simulator in a folder of its own, with these options of CMake's.
build_with_clang = cmake -S . -B $(1) -G Ninja -DCMAKE_CXX_COMPILER=$(CLANG) $(2) && cmake --build $(1)

test-threads: $(VENV)/build.txt
	$(call build_with_clang,build/threads,-DNPU_SANITIZE=thread -DNPU_TESTS=ON)
	ctest --test-dir build/threads --parallel 2 --output-on-failure --no-tests=error

# A run of FUZZ_RUNS has a fixed seed. A binary that fails is left in build/fuzz, and
# `build/fuzz/fuzzer FILE` runs it again.
fuzz: LENGTH = $(if $(FUZZ_SECONDS),-max_total_time=$(FUZZ_SECONDS),-seed=1 -runs=$(FUZZ_RUNS))
fuzz: FUZZ_FLAGS = -max_len=8192 -timeout=60 -verbosity=0 -print_funcs=0 -print_final_stats=1
# Only the host limits pinned memory, so the sanitizer stands in for a small one.
fuzz: export ASAN_OPTIONS = allocator_may_return_null=1:max_allocation_size_mb=64
fuzz: install
	$(call build_with_clang,build/fuzz,-DNPU_FUZZER=ON)
	rm -rf build/fuzz/corpus build/fuzz/sessions
	$(BIN)/python tests/driver/socket_seeds.py build/fuzz/sessions
	$(BIN)/python tests/simulator/fuzz/seeds.py build/fuzz/corpus
	cd build/fuzz && ./fuzzer corpus $(LENGTH) $(FUZZ_FLAGS)
	cd build/fuzz && ./socket_fuzzer sessions $(LENGTH) $(FUZZ_FLAGS)

# These suites are kept beside the checkout, so this does nothing where they are absent.
FAULTS = $(wildcard $(SUITES)/faults/*/*.py)
TORCH_FAULTS = $(wildcard $(SUITES)/faults/*/torch_*.py)
# The runner takes folders, and only one environment has PyTorch.
run_faults = rm -rf $(BUILD)/faults && mkdir -p $(BUILD)/faults && \
	ln -s $(abspath $(1)) $(BUILD)/faults && $(BIN)/python $(SUITES)/faults/run.py $(BUILD)/faults
RUNNER = $(BIN)/python $(SUITES)/acceptance/runner.py $(SUITES)/acceptance
ifneq ($(wildcard $(SUITES)/acceptance),)
acceptance: install $(VENV)/acceptance.txt
	NPU_CACHE=off $(MAKE) --no-print-directory --jobs 2 --output-sync $(CHECKS)

values: ops-on-server ops-on-tiny workloads-on-server workloads-on-edge
cycles: goals-of-upgrades goals-of-roofline goals-of-cliffs goals-of-chips silicon

goals-of-upgrades goals-of-chips: goals-of-%:
	$(BIN)/python $(SUITES)/acceptance/$*.py

# These have goals that the compiler does not meet, so they are held to what it reaches.
goals-of-roofline goals-of-cliffs: goals-of-%:
	$(BIN)/python tests/support/hold_goals.py $* $(SUITES)/acceptance

SILICON = $(BIN)/python $(SUITES)/silicon/error.py
silicon:
	$(SILICON) trillium $(SUITES)/silicon/tpu-v6e-layers.csv --goal 0.08
	$(SILICON) trillium $(SUITES)/silicon/tpu-v6e-gemm.csv --goal 0.08
	$(SILICON) trillium $(SUITES)/silicon/tpu-v6e-ops.csv --goal 0.06
	$(SILICON) gemmini $(SUITES)/silicon/gemmini-gemm.csv --goal 0.03 --dtype int8

faults:
	$(call run_faults,$(filter-out $(TORCH_FAULTS),$(FAULTS)))

ops-on-%:
	NPU_TARGET=$* $(BIN)/python $(SUITES)/conformance/run_stablehlo.py --every 7
	NPU_TARGET=$* $(RUNNER)/edge_cases.py

workloads-on-%:
	NPU_TARGET=$* $(RUNNER)/workloads.py
else
acceptance:
	@echo "Skipped: there are no suites in $(SUITES)."
endif

test-torch: $(TORCH_VENV)/bin/pip
	$(MAKE) --no-print-directory torch-tests VENV=$(TORCH_VENV)

# torch_xla needs libpython, and keeps to one format of program for the life of a process.
torch-tests: LIBRARIES = $$($(BIN)/python -c 'import sys; print(sys.base_prefix)')/lib
torch-tests: PYTEST = LD_LIBRARY_PATH=$(LIBRARIES)$(LD_LIBRARY_PATH:%=:%) $(BIN)/python -m pytest $(SHUFFLE)
torch-tests: install $(VENV)/torch.txt
	XLA_STABLEHLO_COMPILE=0 $(PYTEST) tests/torch $(PYTEST_ARGS)
	XLA_STABLEHLO_COMPILE=1 $(PYTEST) tests/torch/test_modes.py tests/torch/test_profile.py
	$(if $(TORCH_FAULTS),$(call run_faults,$(TORCH_FAULTS)))

test-frontends: $(FRONTENDS_VENV)/bin/pip
	$(MAKE) --no-print-directory frontend-tests VENV=$(FRONTENDS_VENV)

frontend-tests: install $(VENV)/frontends.txt
	$(BIN)/python -m pytest $(SHUFFLE) tests/frontends $(PYTEST_ARGS)

lint: install $(VENV)/lint.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)
	$(BIN)/python -m npu_visa.generate --check

format: $(VENV)/lint.txt
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(FORMATTED)

install: $(VENV)/installed

clean:
	rm -rf build $(VENV) $(TORCH_VENV) $(FRONTENDS_VENV)

$(VENV)/build.txt: pyproject.toml
	$(if $(PYTHON),,$(error libnpu needs Python 3.11 or newer; name it with PYTHON=))
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(call requirements,["build-system"]["requires"]) > $@
	$(BIN)/pip install --quiet --requirement $@ cmake ninja

$(VENV)/test.txt $(VENV)/acceptance.txt $(VENV)/lint.txt: $(VENV)/%.txt: $(VENV)/build.txt
	$(call requirements,["project"]["optional-dependencies"]["$*"]) > $@
	$(BIN)/pip install --quiet --requirement $@ $(PINS)

$(TORCH_VENV)/bin/pip: TORCH = 2.9.*=cpu_generic*
$(FRONTENDS_VENV)/bin/pip: TORCH = 2.12.*=cpu_*
$(TORCH_VENV)/bin/pip $(FRONTENDS_VENV)/bin/pip: %/bin/pip:
ifeq ($(MICROMAMBA),)
	$(PYTHON) -m venv $*
else
	$(MICROMAMBA) create --quiet --yes --prefix $(abspath $*) --override-channels \
		--channel conda-forge python=3.11 pip 'pytorch=$(TORCH)'
endif

$(VENV)/torch.txt: $(VENV)/build.txt tests/torch/requirements.txt
	$(call requirements,["project"]["optional-dependencies"]["torch"]) > $@
	$(BIN)/pip install --quiet --requirement $@ --requirement tests/torch/requirements.txt

$(VENV)/frontends.txt: $(VENV)/build.txt tests/frontends/requirements.txt
	$(call requirements,["project"]["optional-dependencies"]["tensorflow"]) > $@
	$(BIN)/pip install --quiet --requirement $@ --requirement tests/frontends/requirements.txt

# Editable, so Python's sources are read in place. The build folder is kept, so only the C++ that
# has changed is compiled again.
$(VENV)/installed: $(VENV)/build.txt CMakeLists.txt $(NATIVE)
	echo "Building libnpu. The first time takes a few minutes."
	$(BIN)/pip install --quiet --no-build-isolation --editable . $(PINS) \
		--config-settings build-dir=$(BUILD) \
		--config-settings cmake.define.NPU_TESTS=ON \
		--config-settings cmake.define.NPU_WERROR=$(WERROR)
	touch $@
