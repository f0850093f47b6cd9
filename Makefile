PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

SOURCES ?= wheel git

.PHONY: demo test lint check-install bench

demo: .venv/installed
	$(BIN)/gapcast demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

check-install: .venv/installed
	.ci/check-install $(SOURCES)

# PARTS picks some of them, as in `make bench PARTS="step speed"`.
bench: .venv/installed-bench
	$(BIN)/python benchmarks/run.py $(PARTS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[dev]'
	touch $@

.venv/installed-bench: .venv/installed benchmarks/bare-packages.txt
	$(PIP) --editable '.[bench]'
	$(PIP) --no-deps --requirement benchmarks/bare-packages.txt
	touch $@
