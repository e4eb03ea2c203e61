VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: install demo cluster test test-quick test-gpu bench bench-gpu lint

install: .venv/installed

.venv/pyvenv.cfg: .python-version
	@$(PYTHON) --version 2>/dev/null | grep -q '^Python $(VERSION)\.' || { echo 'gaitfuse needs Python $(VERSION). Get it with `uv python install $(VERSION)`, or name it: make PYTHON=/path/to/python' >&2; exit 2; }
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/gaitfuse demo

cluster: install
	$(BIN)/python -m tests.local_cluster

test: install
	$(BIN)/pytest

test-quick: install
	$(BIN)/pytest -m 'not ray and not server'

test-gpu: install
	$(BIN)/pytest -m gpu

bench: install
	$(BIN)/python -m tests.benchmarks $(ROWS)

bench-gpu: install
	$(BIN)/python -m tests.benchmarks.gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
