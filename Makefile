# Every target does its own set-up.
#
#   make demo        optimise, compile and run a small built-in model; needs no Python and downloads no model
#   make test        linters, Rust tests, the Python package, MiniLM end to end, the traps and ONNX's node tests
#   make test-all    also the slow Rust tests, the web page in Chromium, other CPUs, and models exported from PyTorch
#   make test-tensorflow  the part of test-all that installs TensorFlow, and runs what it writes
#   make test-jax    the part of test-all that installs JAX, runs what it writes, and has it run what rulec writes
#   make test-cuda-sim  the part of test-all that assembles every model's PTX, and runs the suites in the GPU simulator
#   make test-gpu    on an NVIDIA GPU: the suites, and then latency beside ONNX Runtime and torch.compile
#   make gpu-bundle  the same as one file, for a GPU machine with no network, Rust or LLVM
#   make wheel       the Python package, in target/wheels
#   make test-ray    the part of test-all that runs a job on a local Ray cluster
#   make test-installs  the part of test-all that installs the wheel, and from git with pip and with cargo
#   make fuzz        ten minutes of libFuzzer on each parser and importer; test-all gives each a minute
#   make bench-call  what a call from Python costs
#   make bench       latency beside ONNX Runtime and OpenVINO, on MiniLM
#   make bench-xla   latency beside XLA:CPU, on the TensorFlow and JAX models
#   make bench-start start time and peak memory beside ONNX Runtime, on every model
#   make bench-opt   `rulec opt` beside the ONNX simplifiers, on every model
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
export ORT_DISABLE_TELEMETRY := 1
export OPENVINO_TELEMETRY_OPTOUT := 1
export HF_HUB_DISABLE_TELEMETRY := 1
export RAY_USAGE_STATS_ENABLED := 0

TOOLS := spec-tests/tools
VENV := $(RULEC_TEST_DIR)/venv
MODEL_DIR := $(RULEC_TEST_DIR)/models
TRAP_DIR := $(RULEC_TEST_DIR)/traps
CASE_DIR := $(RULEC_TEST_DIR)/onnx-cases
CONTRIB_DIR := $(RULEC_TEST_DIR)/contrib-cases
KERNEL_DIR := $(RULEC_TEST_DIR)/kernel-cases
TF_MODEL_DIR := $(RULEC_TEST_DIR)/tf-models
TF_PROGRAM_DIR := $(RULEC_TEST_DIR)/tf-programs
JAX_MODEL_DIR := $(RULEC_TEST_DIR)/jax-models
JAX_PROGRAM_DIR := $(RULEC_TEST_DIR)/jax-programs
NODE_TEST_DIR := $(RULEC_TEST_DIR)/node-tests
WITH_PTXAS := RULEC_PTXAS=$$(echo $(VENV)/lib/python*/site-packages/nvidia/cuda_nvcc/bin/ptxas)
JUDGE := $(VENV)/bin/python $(TOOLS)/judge.py --jobs 2

DOWNLOADED_MODELS := minilm minilm-int8
EXPORTED_MODELS := distilbert distilgpt2 resnet50 vit
UNTUNED_MODELS := mobilenet-v2 mobilenet-v1 whisper-tiny smollm2 qwen2 resnet18
ALL_MODELS := $(DOWNLOADED_MODELS) $(EXPORTED_MODELS)
BENCH_MODELS := $(or $(MODELS),minilm)
BENCH_OPT_MODELS := $(or $(MODELS),$(ALL_MODELS))

model_dirs = $(addprefix $(MODEL_DIR)/,$(1))
model_files = $(patsubst %,$(MODEL_DIR)/%/model.onnx,$(1))

# $(call once,STAMP,FILES,COMMAND) runs COMMAND unless it last succeeded with these FILES. It goes by their
# contents, because every file of a fresh clone looks new.
once = @sum=$$(cat $(2) | cksum); [ "$$sum" = "$$(cat $(1) 2>/dev/null)" ] || \
	{ rm -f $(1) && (set -x; $(3)) && echo "$$sum" >$(1); }

# The steps share apt, pip and cargo's lock, and the benchmarks need the machine to themselves.
.NOTPARALLEL:
.PHONY: judge-ptx test-cuda-sim test-gpu gpu-bundle system-bundle
.PHONY: wheel installed test-python test-ray test-installs fuzz fuzz-briefly bench-call python-package python-ray
.PHONY: accelerator bench-jit test-cpus bench-start system-aarch64
.PHONY: test-jax test-quantize jax-programs test-tensorflow bench-xla tf-cases jax-models python-frameworks
.PHONY: demo test test-all test-slow test-page tutorial system-browser onnx-cases bench-scale \
	lint lint-python lint-rules reference test-rust release verify judge judge-all bench bench-opt traps \
	node-tests system-build system-lint system-python system-solver python-test python-bench python-export

demo: system-build
	cargo run --release -p rulec --example demo

test: lint test-rust lint-rules verify tutorial accelerator test-python judge judge-ptx

test-all: test test-cuda-sim test-cpus test-slow test-page judge-all test-tensorflow test-jax test-quantize \
	test-ray test-installs fuzz-briefly

lint: system-build system-lint lint-python
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo check -p rulec --no-default-features

lint-python: python-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

lint-rules: release
	$(RULEC) fmt --check stdlib
	@$(RULEC) doc | diff docs/reference.md - || { echo 'docs/reference.md is stale: run `make reference`'; exit 1; }

reference: release
	$(RULEC) doc >docs/reference.md

test-rust: system-build system-solver python-test
	$(WITH_PTXAS) cargo test --workspace

# Naming the Python module gives the dependencies its features, or `wheel` would build them all again.
release: system-build
	cargo build --release -p rulec -p rulec-python --bin rulec

wheel: system-build python-package
	rm -rf $(BUILD)/wheels
	$(VENV)/bin/maturin build --release

installed: wheel
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --force-reinstall --no-deps $(BUILD)/wheels/*.whl

test-python: installed $(call model_files,minilm)
	$(VENV)/bin/pytest --quiet engine/python/tests --ignore engine/python/tests/test_ray.py

test-ray: installed python-ray $(call model_files,minilm)
	$(VENV)/bin/pytest --quiet engine/python/tests/test_ray.py

test-installs: release wheel $(call model_files,minilm)
	$(TOOLS)/check_installs.sh $(BUILD)/wheels/*.whl $(MODEL_DIR)/minilm

# Naming the target keeps these flags from build scripts.
COVERAGE := level=4 inline-8bit-counters pc-table trace-compares
HOST = $(shell rustc --print host-tuple)
fuzz-briefly: ARGS += --seconds 60
fuzz fuzz-briefly: system-build traps onnx-cases node-tests tf-cases jax-programs
	RUSTFLAGS="--cfg fuzzing -Cpasses=sancov-module $(COVERAGE:%=-Cllvm-args=-sanitizer-coverage-%)" \
		cargo build --profile fuzz --target $(HOST) -p rulec-fuzz --example fuzz
	$(VENV)/bin/python $(TOOLS)/fuzz.py $(BUILD)/$(HOST)/fuzz/examples/fuzz $(RULEC_TEST_DIR) $(ARGS)

verify: release system-solver
	$(RULEC) verify --stdlib

judge: release traps onnx-cases node-tests $(call model_files,minilm)
	$(JUDGE) run $(MODEL_DIR)/minilm --scaled 1e-4 --compiled
	$(JUDGE) opt $(MODEL_DIR)/minilm --scaled 1e-4
	$(JUDGE) build $(MODEL_DIR)/minilm --scaled 1e-4 --compiled
	$(JUDGE) run $(MODEL_DIR)/minilm --scaled 1e-4 -- --replicas 2
	$(JUDGE) run $(TRAP_DIR) $(CASE_DIR) $(CONTRIB_DIR)
	$(JUDGE) run $(KERNEL_DIR) --scaled 1e-5 --compiled
	$(JUDGE) opt $(TRAP_DIR) $(CASE_DIR)
	$(JUDGE) run $(NODE_TEST_DIR) --skip spec-tests/node-tests.skip
	$(JUDGE) run $(NODE_TEST_DIR) --skip spec-tests/node-tests.skip -- --device reference

judge-all: release node-tests $(call model_files,$(ALL_MODELS))
	$(JUDGE) run $(call model_dirs,$(ALL_MODELS)) --scaled 1e-4 --compiled
	$(JUDGE) opt $(call model_dirs,$(ALL_MODELS)) --scaled 1e-4
	$(JUDGE) build $(call model_dirs,$(ALL_MODELS)) --scaled 1e-4 --compiled
	$(JUDGE) run $(NODE_TEST_DIR) --compiled --skip spec-tests/node-tests.skip --skip spec-tests/node-tests-evaluated.skip

judge-ptx: release traps $(call model_files,minilm)
	$(WITH_PTXAS) $(VENV)/bin/python $(TOOLS)/check_ptx.py $(MODEL_DIR)/minilm --most-launches 60
	$(JUDGE) run $(TRAP_DIR) -- --device cuda-sim

# $(call judge_gpu,DEVICE,MODELS)
define judge_gpu
	$(JUDGE) run $(TRAP_DIR) -- --device $(1)
	$(JUDGE) run $(NODE_TEST_DIR) --compiled --skip spec-tests/node-tests.skip --skip spec-tests/node-tests-evaluated.skip -- --device $(1)
	$(JUDGE) run $(call model_dirs,$(2)) --scaled 1e-4 --compiled -- --device $(1)
endef

test-cuda-sim: release traps node-tests $(call model_files,$(ALL_MODELS))
	$(WITH_PTXAS) $(VENV)/bin/python $(TOOLS)/check_ptx.py $(call model_dirs,$(ALL_MODELS))
	$(call judge_gpu,cuda-sim,minilm resnet50)
	$(VENV)/bin/python $(TOOLS)/test_gpu.py --device cuda-sim --batch 1 --runs 0

# The peers are those that $(PYTHON) has.
test-gpu: release traps node-tests $(call model_files,$(DOWNLOADED_MODELS))
	$(RULEC) run $(call model_files,minilm) --device cuda
	$(call judge_gpu,cuda,$(DOWNLOADED_MODELS))
	$(PYTHON) $(TOOLS)/test_gpu.py

gpu-bundle: release system-bundle traps node-tests
	$(TOOLS)/make_gpu_bundle.sh $(dir $(RULEC))rulec-gpu.tar.xz $(TRAP_DIR) $(NODE_TEST_DIR)

test-tensorflow: release tf-cases
	$(JUDGE) run $(TF_MODEL_DIR) --scaled 1e-4
	$(JUDGE) run $(TF_PROGRAM_DIR)
	$(JUDGE) run $(TF_PROGRAM_DIR) -- --device reference
	$(JUDGE) opt $(addprefix $(TF_MODEL_DIR)/tf-,mobilenet encoder densenet transformer lstm recurrent legacy image-layers) --scaled 1e-4

test-jax: release jax-models jax-programs $(call model_files,minilm)
	$(JUDGE) run $(JAX_MODEL_DIR) --scaled 1e-4
	$(JUDGE) run $(JAX_PROGRAM_DIR)
	$(JUDGE) run $(JAX_PROGRAM_DIR) -- --device reference
	$(JUDGE) opt $(JAX_MODEL_DIR) --scaled 1e-4
	$(VENV)/bin/python $(TOOLS)/check_stablehlo.py $(JAX_MODEL_DIR) $(MODEL_DIR)/minilm --scaled 1e-4
	$(VENV)/bin/python $(TOOLS)/check_stablehlo.py $(JAX_PROGRAM_DIR)

test-quantize: release python-test $(call model_files,distilgpt2)
	$(VENV)/bin/python $(TOOLS)/check_quantize.py $(MODEL_DIR)/distilgpt2

# The tutorial's own rule, with its commands.
tutorial: release system-solver $(call model_files,minilm)
	folder=$$(mktemp -d) && trap 'rm -r "$$folder"' EXIT && rules=$$folder/mine.rules && \
	{ echo 'use onnx'; sed -n '/^```rules/,/^```$$/{/^```/!p;}' docs/tutorial.md; } >$$rules && \
	$(RULEC) test $$rules && $(RULEC) verify $$rules && \
	$(RULEC) opt $(call model_files,minilm) -o $$folder/small.onnx --rules $$rules --validate --expect square=13 >/dev/null

# The commands of "Add your own accelerator", and then the results of the model that they split.
accelerator: export ACME = $(abspath engine/runtime/examples/accelerator)
accelerator: export MODEL = $(call model_files,minilm)
accelerator: release system-solver $(call model_files,minilm)
	folder=$$(mktemp -d) && trap 'rm -r "$$folder"' EXIT && \
	sed -n '/^```sh/,/^```$$/{/^```/!p;}' docs/accelerator.md | (cd $$folder && PATH=$(dir $(RULEC)):$$PATH sh -e) && \
	$(JUDGE) run $(MODEL_DIR)/minilm --scaled 1e-4 --compiled -- --plugin $$folder/libacme.so --rules $(ACME)/acme.rules

# AArch64 runs under qemu-user, which is too slow for the larger models.
test-cpus: release system-aarch64 traps onnx-cases node-tests $(call model_files,$(ALL_MODELS))
	$(VENV)/bin/python $(TOOLS)/check_spills.py $(call model_dirs,$(ALL_MODELS))
	$(JUDGE) build $(call model_dirs,minilm minilm-int8) --scaled 1e-4 --compiled -- --cpu aarch64
	$(JUDGE) build $(KERNEL_DIR) --scaled 1e-5 --compiled -- --cpu aarch64
	$(JUDGE) build $(TRAP_DIR) -- --cpu aarch64
	$(JUDGE) build $(NODE_TEST_DIR) --skip spec-tests/node-tests.skip --every 10 -- --cpu aarch64

test-page: release python-test system-browser
	$(VENV)/bin/python $(TOOLS)/check_page.py

test-slow: system-build
	cargo test --workspace -- --ignored

bench: release python-bench $(call model_files,$(BENCH_MODELS))
	$(VENV)/bin/python $(TOOLS)/bench_latency.py $(call model_dirs,$(BENCH_MODELS)) $(ARGS)

bench-start: release python-test $(call model_files,$(BENCH_OPT_MODELS))
	$(VENV)/bin/python $(TOOLS)/bench_start.py $(call model_dirs,$(BENCH_OPT_MODELS)) $(ARGS)

bench-opt: release python-bench $(call model_files,$(BENCH_OPT_MODELS))
	$(VENV)/bin/python $(TOOLS)/bench_opt.py $(call model_dirs,$(BENCH_OPT_MODELS)) $(ARGS)

bench-xla: release tf-cases jax-models
	$(VENV)/bin/python $(TOOLS)/bench_xla.py $(TF_MODEL_DIR)/* $(JAX_MODEL_DIR)/* $(ARGS)

bench-jit: release $(call model_files,minilm)
	$(VENV)/bin/python $(TOOLS)/bench_jit.py $(MODEL_DIR)/minilm

bench-call: release installed
	$(VENV)/bin/python $(TOOLS)/bench_call.py

bench-scale: release python-test
	$(VENV)/bin/python $(TOOLS)/bench_scale.py

# Set-up

system-build system-lint system-python system-solver system-browser system-aarch64 system-bundle: system-%:
	@$(TOOLS)/install_system.sh $*

# pip is the last thing that venv makes, so an interrupted run never looks finished.
$(VENV)/bin/pip: | system-python
	$(PYTHON) -m venv $(VENV)

python-test python-bench python-export python-frameworks python-package python-ray: python-%: | $(VENV)/bin/pip
	$(call once,$(VENV)/$*.stamp,$(TOOLS)/requirements-test.txt $(TOOLS)/requirements-$*.txt,\
		$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $(TOOLS)/requirements-$*.txt)

$(call model_files,$(DOWNLOADED_MODELS)): $(MODEL_DIR)/%/model.onnx: | python-test
	$(VENV)/bin/python $(TOOLS)/make_models.py $(MODEL_DIR) $*

# As a prerequisite, torch would be installed even when every model is there.
$(call model_files,$(EXPORTED_MODELS) $(UNTUNED_MODELS)): $(MODEL_DIR)/%/model.onnx:
	@$(MAKE) --no-print-directory python-export
	$(VENV)/bin/python $(TOOLS)/make_models.py $(MODEL_DIR) $*

# Folders of cases for the judge.
traps: python-test
	$(call once,$(TRAP_DIR).stamp,$(VENV)/test.stamp $(TOOLS)/make_traps.py spec-tests/traps/*.onnxtxt,\
		rm -rf "$(TRAP_DIR)" && $(VENV)/bin/python $(TOOLS)/make_traps.py spec-tests/traps $(TRAP_DIR))

onnx-cases: python-test
	$(call once,$(CASE_DIR).stamp,$(VENV)/test.stamp $(TOOLS)/make_traps.py spec-tests/onnx-cases/*.onnxtxt,\
		rm -rf "$(CASE_DIR)" && $(VENV)/bin/python $(TOOLS)/make_traps.py spec-tests/onnx-cases $(CASE_DIR))
	$(call once,$(CONTRIB_DIR).stamp,$(VENV)/test.stamp $(TOOLS)/make_contrib_cases.py,\
		rm -rf "$(CONTRIB_DIR)" && $(VENV)/bin/python $(TOOLS)/make_contrib_cases.py $(CONTRIB_DIR))
	$(call once,$(KERNEL_DIR).stamp,$(VENV)/test.stamp $(TOOLS)/make_kernel_cases.py,\
		rm -rf "$(KERNEL_DIR)" && $(VENV)/bin/python $(TOOLS)/make_kernel_cases.py $(KERNEL_DIR))

tf-cases: python-frameworks
	$(call once,$(TF_MODEL_DIR).stamp,$(VENV)/frameworks.stamp $(TOOLS)/make_tf_*.py,\
		rm -rf "$(TF_MODEL_DIR)" "$(TF_PROGRAM_DIR)" && $(VENV)/bin/python $(TOOLS)/make_tf_models.py $(TF_MODEL_DIR) && \
		$(VENV)/bin/python $(TOOLS)/make_tf_programs.py $(TF_PROGRAM_DIR))

jax-models: python-frameworks
	$(call once,$(JAX_MODEL_DIR).stamp,$(VENV)/frameworks.stamp $(TOOLS)/make_jax_models.py,\
		rm -rf "$(JAX_MODEL_DIR)" && $(VENV)/bin/python $(TOOLS)/make_jax_models.py $(JAX_MODEL_DIR))

jax-programs: python-frameworks
	$(call once,$(JAX_PROGRAM_DIR).stamp,$(VENV)/frameworks.stamp $(TOOLS)/make_jax_*.py,\
		rm -rf "$(JAX_PROGRAM_DIR)" && $(VENV)/bin/python $(TOOLS)/make_jax_programs.py $(JAX_PROGRAM_DIR))

node-tests: python-test
	$(call once,$(NODE_TEST_DIR).stamp,$(VENV)/test.stamp $(TOOLS)/make_node_tests.py,\
		rm -rf "$(NODE_TEST_DIR)" && $(VENV)/bin/python $(TOOLS)/make_node_tests.py $(NODE_TEST_DIR))
