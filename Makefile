PYTHON ?= python3
VENV ?= .venv
# With PINS= (empty), the newest releases that pyproject.toml allows are installed.
PINS ?= constraints.txt
# Most tests wait more than they compute, so there are more test processes than cores.
WORKERS ?= 3
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip install -q --disable-pip-version-check $(PINS:%=-c %)
UV = $(BIN)/uv pip install -q
COMPILE = $(BIN)/uv pip compile pyproject.toml --no-header --no-annotate
FLOORS = $(COMPILE) --python-version 3.13 --no-python-downloads
# What `make test` runs unless it is given FULL=1 or ARGS: the core, with none of its long tests.
QUICK = -m 'not slow and not alone' $(addprefix tests/,internals steps state stops workflows programs \
	pauses conversations histories manual runs/test_runs.py runs/test_resume.py gateway/test_http.py \
	chat/test_requests.py)
NPM = npm install --no-package-lock --no-audit --no-fund --ignore-scripts
VENDOR = src/strands_belay/gateway/console/vendor
# A browser can find an import only by its path.
vendored = sed -e 's|from"preact"|from"./preact.js"|' -e '/^... sourceMappingURL/d' node_modules/$(1) > $(VENDOR)/$(2).js
NEWEST = $(VENV)/newest-strands
export AWS_EC2_METADATA_DISABLED = true
# The tests start hundreds of processes, and with no cached bytecode each takes twice as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test release-check clients vendor pictures lint compat chaos bench pins

demo: $(VENV)/.core
	$(BIN)/belay demo

test: $(VENV)/.dev
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(if $(FULL)$(ARGS),$(ARGS),$(QUICK))

# All of CI with its tests at full size, and then the checks that are too long or too random for it.
release-check:
	.ci/run release

# The JavaScript that the example pages use, and that some tests drive. It needs Node 22.
clients:
	$(NPM) --prefix examples/chat
	$(NPM)

# Copies the console's libraries, in the versions that package.json names.
vendor: clients
	mkdir -p $(VENDOR)
	$(call vendored,preact/dist/preact.mjs,preact)
	$(call vendored,preact/hooks/dist/hooks.mjs,hooks)
	$(call vendored,htm/dist/htm.mjs,htm)
	$(call vendored,marked/lib/marked.esm.js,marked)
	$(call vendored,dompurify/dist/purify.es.mjs,purify)
	for name in dompurify htm marked preact; do cp node_modules/$$name/LICENSE $(VENDOR)/LICENSE-$$name.txt; done

pictures: $(VENV)/.dev
	$(BIN)/python docs/media/recording.py
	$(BIN)/python docs/media/console.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Runs the guards and the differential examples on the newest Strands, even one that pyproject.toml forbids.
compat: $(VENV)/.dev
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(NEWEST)
	$(UV) --python $(NEWEST) -e '.[dev]'
	$(UV) --python $(NEWEST) --upgrade-package strands-agents strands-agents
	@$(BIN)/uv pip freeze -q --python $(NEWEST) | grep '^strands-agents=='
	$(NEWEST)/bin/pytest -m 'not slow' tests/internals tests/differential $(ARGS)

chaos: $(VENV)/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks --chart docs/benchmarks.svg $(ARGS)

# Add ARGS=--upgrade to move to newer releases.
pins: $(VENV)/.dev
	$(COMPILE) --universal --python-version 3.11 --extra dev --extra bench -o constraints.txt $(ARGS)
	$(FLOORS) --extra all --no-deps --resolution lowest-direct \
		| $(FLOORS) --extra dev -c - -o .ci/floors.txt $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Belay needs Python 3.11 or later. Try: make PYTHON=python3.13")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml $(PINS) | $(BIN)/python
	$(PIP) -e .
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml $(PINS) | $(BIN)/python
	$(PIP) uv
	$(UV) --python $(VENV) $(PINS:%=-c %) -e '.[dev,$*]'
	@touch $@ $(VENV)/.dev $(VENV)/.core
