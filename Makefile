VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
# Most of the libraries' modules are never imported, and compiling them all would take most of the time.
INSTALL := $(BIN)/python -m pip install --no-compile --quiet --disable-pip-version-check -c constraints.txt -e

# The tests start hundreds of processes, and each would compile Berth anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-browser test-kubelet test-stock test-dra faultsim fairness chaos bench lint docs

help:
	@echo "make demo          start a sandbox and show Berth at work"
	@echo "make test          run the linters and the tests, on real servers"
	@echo "make test-browser  test the console's page in the chromium on PATH"
	@echo "make test-kubelet  test beside the real kubelet, in namespaces of its own; pytest's options go in ARGS"
	@echo "make test-stock    test beside the real device plugins and controllers in the folder STOCK"
	@echo "make test-dra      compare DRA with kube-scheduler: CASES='0 599' runs a range, CASES=7 shows one"
	@echo "make chaos         kill and freeze Berth and its servers under load, for ten minutes; options go in ARGS"
	@echo "make bench         measure speed and memory beside kube-scheduler and the schedulers in STOCK; options go in ARGS"
	@echo "make faultsim      simulate faults: NUMBERS='0 1999' runs a range, NUMBERS=7 tells one story"
	@echo "make fairness      judge virtual days of queues and evictions: SEEDS='0 199' runs a range, SEEDS=7 tells one story"
	@echo "make lint          run only ruff, mypy and import-linter"
	@echo "make docs          regenerate the references, and the chart's schema and CRDs"

demo: $(VENV)/.installed
	@PATH="$(abspath $(BIN)):$$PATH" berth sandbox demo

test: lint
	$(BIN)/python -m berth_servers
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-browser: $(VENV)/.installed-browser
	$(BIN)/pytest tests/browser

test-kubelet: $(VENV)/.installed-dev
	$(BIN)/python -m tests.kubelet $(ARGS)

test-stock: $(VENV)/.installed-dev
	@test -d "$(STOCK)" || { echo "Pass STOCK=FOLDER: docs/testing.md lists the programs that it must hold" >&2; exit 2; }
	$(BIN)/python -m tests.kubelet --stock "$(abspath $(STOCK))"
	BERTH_STOCK="$(abspath $(STOCK))" $(BIN)/pytest tests/stock

test-dra: $(VENV)/.installed-dev
	$(BIN)/python -m tests.dra $(or $(CASES),0 599)

chaos: $(VENV)/.installed
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.installed
	$(BIN)/python -m compileall -q libs services
	$(BIN)/python -m benchmarks.speed.run $(if $(STOCK),--stock "$(STOCK)") $(ARGS)

faultsim: $(VENV)/.installed
	$(BIN)/python -m tests.faultsim $(or $(NUMBERS),0 199)

fairness: $(VENV)/.installed
	$(BIN)/python -m tests.fairness $(or $(SEEDS),0 49) $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python -m tools.generate

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Berth into $(VENV), which may take a minute or two"
	@$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Berth and its development tools into $(VENV)"
	@$(INSTALL) '.[dev]'
	@touch $(VENV)/.installed $@

$(VENV)/.installed-browser: $(VENV)/.installed-dev
	@$(INSTALL) '.[browser]'
	@touch $@

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Berth needs Python 3.11 or later: install it, or pass PYTHON=/path/to/it" >&2; exit 2; }
	$(PYTHON) -m venv $(VENV)
