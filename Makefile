# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

# CuPy for the GPU's driver, if this machine has one.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
GPU := $(if $(CUDA),$(if $(filter 12,$(CUDA)),cuda12,cuda13),$(if $(shell command -v rocm-smi),rocm))
# Without a GPU, NVRTC alone lets the tests compile the GPU's code.
TEST_EXTRAS := test,$(or $(GPU),nvrtc)

.PHONY: demo test lint benchmark

demo: .venv/demo
	$(BIN)/mtc demo

test: .venv/test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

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
