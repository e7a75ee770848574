PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench frameworks installed clean

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.installed-test
	$(BIN)/pytest -n auto

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the table and the chart of docs/performance.md.
bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/performance.py

# JAX and PyTorch, without which their tests skip.
frameworks: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[jax,torch]' torch==2.13.0
	$(BIN)/python -m pip install --quiet --no-deps torch-mlir

# Uses insitu as installed from a wheel and from a git URL.
installed:
	PYTHON=$(PYTHON) tests/installed.sh

clean:
	rm -rf $(VENV) .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
