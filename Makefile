PYTHON ?= python3
HISTORIES ?= 100000
KILLS ?= 2000
CUTS ?= 200
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

# pip compiles what it installs, but not an editable project, which every keeper imports.
COMPILE := $(BIN)/python -m compileall -q src

.PHONY: demo test torture lowest lint bench pins

.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/.dev: .venv/.base
	$(INSTALL) '.[dev]'
	touch $@

# dbt has an environment of its own, since its requirements conflict with mypy's. The pins are
# complete. With --no-deps, dbt-sqlite can run on a newer dbt-adapters than it asks for, and dbt on
# the newer mashumaro that Python 3.14 needs.
.venv/.dbt: tests/dbt-pins.txt
	$(PYTHON) -m venv .venv/dbt
	.venv/dbt/bin/pip install --quiet --no-deps --requirement $<
	touch $@

# The tests look for dbt in their own environment's folder.
.venv/.lowest: .venv/.dev torture/lowest.py
	$(PYTHON) -m venv --clear .venv/lowest
	$(BIN)/python -m torture.lowest > .venv/lowest/pins.txt
	.venv/lowest/bin/pip install --quiet --constraint .venv/lowest/pins.txt --editable '.[dev]'
	ln -s ../dbt .venv/lowest/dbt
	touch $@

demo: .venv/.base
	$(COMPILE)
	$(BIN)/onward demo

test: .venv/.dev .venv/.dbt
	$(COMPILE)
	$(BIN)/pytest --quiet --numprocesses 4 -m "not long"

lowest: .venv/.lowest .venv/.dbt
	$(COMPILE)
	.venv/lowest/bin/pytest --quiet --numprocesses 4 -m "not long"

torture: .venv/.dev .venv/.dbt lowest
	$(COMPILE)
	$(BIN)/pytest --quiet --numprocesses 4 -m long
	$(BIN)/python -m torture.simulator 0 $(HISTORIES)
	$(BIN)/python -m torture.kills $(KILLS)
	$(BIN)/python -m torture.power $(CUTS)
	$(BIN)/python -m torture.hosts 1000
	$(BIN)/python -m torture.sabotage

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev .venv/.dbt
	$(COMPILE)
	PYTHONPATH=tests/support $(BIN)/python -m bench $(ROWS)

pins:
	$(BIN)/pip freeze --exclude-editable > constraints.txt
