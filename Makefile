PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FLOORS := .venv-floors
# Many tests start an interpreter, and each would compile the library anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test long floors lint field conformance soak bench clean

demo: $(VENV)/.base
	$(BIN)/holdback demo

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m 'not long'

long: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m long

# The suite on the oldest release that pyproject.toml allows of each dependency.
floors: $(FLOORS)/.dev
	$(FLOORS)/bin/pytest -n 2 --dist worksteal -m 'not long'

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

field: $(VENV)/.dev
	$(BIN)/python -m tests.field

# One module: make conformance ONLY=test_queue
conformance: $(VENV)/.dev
	$(BIN)/python -m tests.conformance $(ONLY)

# On fewer seeds and programs: make bench QUICK=1
bench: $(VENV)/.dev
	$(BIN)/python -m tests.benchmarks

soak: $(VENV)/.dev
	$(BIN)/python -m tests.soak

clean:
	rm -rf .venv* .field .peers .holdback .hypothesis .pytest_cache .mypy_cache .ruff_cache

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(FLOORS)/.dev: pyproject.toml
	$(PYTHON) -m venv --clear $(FLOORS)
	$(PYTHON) tests/floors.py > $(FLOORS)/pins.txt
	$(FLOORS)/bin/pip install --quiet --constraint $(FLOORS)/pins.txt --editable '.[dev]'
	touch $@
