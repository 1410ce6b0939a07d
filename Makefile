# Every target installs what it needs in a local virtual environment. Override with PYTHON= and VENV=.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv$(PYTHON_VERSION)
BIN = $(VENV)/bin
# Parallel tests and timings need one thread per process.
SINGLE_THREAD = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: demo test test-slow lint docs bench
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/installed
	$(BIN)/python examples/desi_lcdm.py

test: $(VENV)/has-test
	$(SINGLE_THREAD) $(BIN)/pytest -n auto

test-slow: $(VENV)/has-test
	$(SINGLE_THREAD) $(BIN)/pytest -n auto -m slow

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/has-docs
	$(BIN)/zensical build --strict

bench: $(VENV)/has-bench
	$(SINGLE_THREAD) $(BIN)/python -m tests.benchmarks.samplers $(ARGS)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/has-%: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
