# Every target does its own set-up.
#
#   make demo        optimise, compile and run a small built-in model; needs no Python and downloads no model
#   make test        linters, Rust tests, the Python package, MiniLM end to end, the traps and ONNX's node tests
#   make test-NAME   one suite; spec-tests/run.py lists them, and runs them against any binary
#   make random-graphs  the part of test that compares with ONNX Runtime on random graphs; SEEDS="FIRST COUNT"
#   make test-all    also the slow Rust tests, the web page in Chromium, other CPUs, and models exported from PyTorch
#   make verify      the part of test-all that tests and proves every standard rule
#   make test-tensorflow  the part of test-all that installs TensorFlow, and runs what it writes
#   make test-jax    the part of test-all that installs JAX, runs what it writes, and has it run what rulec writes
#   make test-cuda-sim  the part of test-all that assembles every model's PTX, and runs the suites in the GPU simulator
#   make test-gpu    on an NVIDIA GPU: the suites, and the time of each kind of kernel
#   make gpu-bundle  the same as one file, for a GPU machine with no network, Rust or LLVM
#   make wheel       the Python package, in target/wheels
#   make test-ray    the part of test-all that runs a job on a local Ray cluster
#   make test-torch  the part of test-all that runs torch.compile on models and on OpInfo
#   make test-installs  the part of test-all that installs the wheel, and from git with pip and with cargo
#   make fuzz        ten minutes of libFuzzer on each parser and importer; test-all gives each a minute
#   make bench-call  what a call from Python costs
#   make bench-forests  tree ensembles beside ONNX Runtime
#   make bench-zoo   published models of speech, OCR and detection beside ONNX Runtime, with their cold start
#   make bench-ops   single ops at two sizes beside ONNX Runtime
#   make bench-generation  text generation beside ONNX Runtime GenAI
#   make bench       latency beside ONNX Runtime and OpenVINO, on MiniLM
#   make bench-gpu   latency on an NVIDIA GPU beside torch.compile and ONNX Runtime, which PYTHON must have
#   make bench-xla   latency beside XLA:CPU, on the TensorFlow and JAX models
#   make bench-torch torch.compile on the CPU, beside Inductor
#   make bench-start start time and peak memory beside ONNX Runtime, on every model
#   make bench-opt   `rulec opt` beside the ONNX simplifiers, on every model
#   make bench-search  models as people write them, beside the forms that an expert would write
#   make bench-target `opt --target onnxruntime` beside ONNX Runtime's transformer optimiser
#   make bench-jit   the first answer with `--jit lazy` and `on`, and memory over 200 sequence lengths
#   make bench-scale `rulec opt` and clustering on graphs of 10,000 and 100,000 nodes
#
# The benchmarks take other models and options, as in: make bench MODELS="minilm vit" ARGS="--shapes fixed"

# The Python environment and the test models are large and slow to make, so checkouts share them.
export RULEC_TEST_DIR ?= $(HOME)/.cache/rulec-tests
export PYTHON ?= python3
BUILD := $(abspath $(or $(CARGO_TARGET_DIR),target))
export RULEC = $(BUILD)/release/rulec
export RULEC_CACHE_DIR = $(BUILD)/compile-cache
export MODELS ARGS SEEDS

VENV := $(RULEC_TEST_DIR)/venv
RUN := $(PYTHON) spec-tests/run.py
SUITES := $(patsubst spec-tests/suites/%.toml,test-%,$(wildcard spec-tests/suites/*.toml))
BENCHMARKS := $(patsubst spec-tests/benchmarks/%.toml,bench-%,$(wildcard spec-tests/benchmarks/*.toml))

# The steps share apt, pip and cargo's lock, and the benchmarks need the machine to themselves.
.NOTPARALLEL:
.PHONY: demo release wheel installed lint test-rust test-slow fuzzer fuzz fuzz-briefly test test-all verify \
	random-graphs gpu-bundle reference bench bench-gpu $(SUITES) $(BENCHMARKS)

# Cargo

# All these share one build of the dependencies. A variant leaves its programs apart from the real ones.
# The fuzzer is left out, as it would change their features.
variant = --release --config .cargo/$(1).toml --config 'build.build-dir="$(BUILD)"' --target-dir $(BUILD)/$(1)
CHECKED := $(call variant,checked) --workspace --exclude rulec-fuzz

demo: system-build
	cargo build $(call variant,demo) --workspace --exclude rulec-fuzz --example demo
	$(BUILD)/demo/release/examples/demo

# Naming the Python module gives the dependencies its features, or `wheel` would build them all again.
release: system-build
	cargo build --release -p rulec -p rulec-python --bin rulec

wheel: system-build packages-package
	rm -rf $(BUILD)/wheels
	$(VENV)/bin/maturin build --release

lint: system-build system-lint test-lint
	cargo fmt --all --check
	cargo clippy --release --workspace --all-targets -- -D warnings
	cargo check --release -p rulec --no-default-features

test-rust: system-build system-solver packages-test
	RULEC_PTXAS=$$(echo $(VENV)/lib/python*/site-packages/nvidia/cuda_nvcc/bin/ptxas) cargo test $(CHECKED) $(ARGS)

test-slow: system-build
	cargo test $(CHECKED) -- --ignored

test-gpu: release system-python
	$(RUN) gpu
	RULEC_TEST_GPU=1 cargo test $(CHECKED) --test devices gpu::

# Naming the target keeps these flags from build scripts.
COVERAGE := level=4 inline-8bit-counters pc-table trace-compares
HOST = $(shell rustc --print host-tuple)
fuzzer: system-build
	RUSTFLAGS="--cfg fuzzing -Cpasses=sancov-module $(COVERAGE:%=-Cllvm-args=-sanitizer-coverage-%)" \
		cargo build --profile fuzz --target $(HOST) -p rulec-fuzz --example fuzz

# Suites and benchmarks. Each is a file in spec-tests, which says whether it is in the group `quick` or `slow`.

test: lint test-rust release test-python
	$(RUN) quick

test-all: test test-slow test-ray test-installs fuzz-briefly
	$(RUN) slow

# A suite has to wait for the binary, unless it tests only something else.
$(filter-out test-lint test-python test-ray test-clients test-generation test-fuzz,$(SUITES)) $(BENCHMARKS): release
test-python test-ray test-clients test-torch test-generation: installed
bench-call bench-forests bench-zoo bench-ops bench-torch bench-generation: installed
test-installs: wheel
test-fuzz fuzz fuzz-briefly: export FUZZER = $(BUILD)/$(HOST)/fuzz/examples/fuzz

$(filter-out test-gpu test-fuzz,$(SUITES)): test-%: system-python
	$(RUN) $*

$(BENCHMARKS): system-python
	$(RUN) $@

verify random-graphs gpu-bundle: %: test-%
bench: bench-latency

fuzz-briefly: ARGS += --seconds 60
test-fuzz fuzz fuzz-briefly: fuzzer system-python
	$(RUN) fuzz

# PYTHON may be too old for the runner, on a machine where nothing can be installed.
bench-gpu: release
	PYTHONPATH=spec-tests$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m benchmarks.gpu $(MODELS) $(ARGS)

reference: release
	$(RULEC) doc >docs/reference.md

# Set-up

installed: wheel
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --force-reinstall --no-deps $(BUILD)/wheels/*.whl

system-%:
	@spec-tests/setup/install_system.sh $*

packages-%: system-python
	@$(RUN) --make packages/$*
