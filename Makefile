PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-gpu lint format reference

demo: .venv/installed
	$(BIN)/swarm run demo

test: .venv/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4

test-gpu: .venv/installed-dev
	SWARM_TEST_GPU=1 $(BIN)/pytest -n auto --maxprocesses 8 tests/learning/test_cuda.py

lint: .venv/installed-dev node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

format: .venv/installed-dev node_modules/.package-lock.json
	$(BIN)/ruff format .
	npm run --silent format

reference: .venv/installed
	$(BIN)/python -m swarm.experiments.reference > docs/reference/keys.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --engine-strict --ignore-scripts
