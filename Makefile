PYTHON ?= python3
VENV ?= .venv
PINS ?= constraints.txt
BIN = $(VENV)/bin
COMPILE = $(BIN)/uv pip compile pyproject.toml --universal --python-version 3.11 --no-header --no-annotate
export AWS_EC2_METADATA_DISABLED = true

.PHONY: demo test lint chaos bench pins

demo: $(VENV)/.core
	$(BIN)/belay demo

test: $(VENV)/.dev
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: $(VENV)/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks --chart docs/benchmarks.svg $(ARGS)

# Add ARGS=--upgrade to move to newer releases.
pins: $(VENV)/.dev
	$(COMPILE) --extra dev -o constraints.txt $(ARGS)
	$(COMPILE) --extra all --no-deps --resolution lowest-direct \
		| $(COMPILE) --extra dev -c - -o .ci/floors.txt $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Belay needs Python 3.11 or later. Try: make PYTHON=python3.13")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml $(PINS) | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -c $(PINS) -e .
	@touch $@

$(VENV)/.dev: pyproject.toml $(PINS) | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -c $(PINS) -e '.[dev]'
	@touch $@ $(VENV)/.core
