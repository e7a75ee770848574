PYTHON ?= python3
NEWEST_PYTHON ?= python3.13
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-newest-jax lint bench frameworks installed clean

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.installed-test
	$(BIN)/pytest -n auto --dist worksteal

# The tests that use JAX, on its newest release, which needs a later Python than the oldest does.
test-newest-jax:
	$(NEWEST_PYTHON) -m venv $(VENV)-newest
	$(VENV)-newest/bin/python -m pip install --quiet --upgrade --editable '.[jax,test]' jax
	$(VENV)-newest/bin/pytest -n auto -k 'jax or jit or tutorial or stablehlo.md' \
		--ignore-glob='*torch*' --ignore-glob='*onnx*' --ignore-glob='*tflite*' --ignore-glob='*chat*'

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the table and the chart of docs/performance.md.
bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/performance.py

# The oldest JAX and PyTorch that we allow, and ONNX and TFLite with their runtimes, for their tests.
frameworks: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[jax,onnx,tflite,torch]' 'jax==0.10.*' torch==2.13.0 \
		onnxruntime tflite-micro ai-edge-litert transformers

# Uses insitu as installed from a wheel and from a git URL.
installed:
	PYTHON=$(PYTHON) tests/installed.sh --jobs

clean:
	rm -rf $(VENV) $(VENV)-newest .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
