# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

# CuPy for the GPU's driver, if this machine has one.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
GPU := $(if $(CUDA),$(if $(filter 12,$(CUDA)),cuda12,cuda13),$(if $(shell command -v rocm-smi),rocm))
# Without a GPU, NVRTC alone lets the tests compile the GPU's code.
TEST_EXTRAS := test,$(or $(GPU),nvrtc)
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-oldest lint benchmark

demo: .venv/demo
	$(BIN)/mtc demo

test: .venv/test
	$(BIN)/$(PYTEST)

# With the oldest Python and libraries that pyproject.toml allows.
test-oldest: .venv/oldest/ready
	.venv/oldest/bin/$(PYTEST)

lint: .venv/test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/test
	$(BIN)/python -m tests.benchmarks $(TOPICS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.$(if $(GPU),[$(GPU)])'
	touch $@

.venv/test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$(TEST_EXTRAS)]'
	touch $@

.venv/oldest/ready: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python 3.11 $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --resolution lowest-direct --editable '.[$(TEST_EXTRAS)]'
	touch $@
