# Each target makes a virtual environment in .venv and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-lowest lint bench gpu clean

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 $(ARGS)

# The tests nearest to each dependency, with the lowest version that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv $(VENV)/lowest
	$(VENV)/lowest/bin/python -m pip install --quiet --disable-pip-version-check pytest hypothesis ml_dtypes \
		$$(sed -n 's/^dependencies = //p' pyproject.toml | tr -d '[],"' | sed 's/>=/==/g')
	$(VENV)/lowest/bin/python -m pytest $(ARGS) tests/ops/test_dlpack.py tests/ops/test_methods.py \
		tests/runtime/test_ndarray.py tests/lang/test_algebra.py tests/driver/test_calls.py

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

# On a machine with an NVIDIA GPU, whose own Python has pytest, hypothesis, mpmath, ml_dtypes and PyTorch for CUDA.
gpu:
	TECOMP_REAL_GPU=1 $(PYTHON) -m pytest tests/gpu $(ARGS)
	$(PYTHON) -m benchmarks.gpu

clean:
	rm -rf $(VENV) build dist tecomp.egg-info

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
