PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test tutorials lint speed leaderboards site

demo: .venv/installed
	$(BIN)/histozoo demo

# Two processes share the cores, so each keeps to one thread.
test: .venv/installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile -p no:benchmark

tutorials: .venv/installed
	$(BIN)/python tests/run_tutorials.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

speed: .venv/installed .venv-peer/installed
	$(BIN)/python -m pytest benchmarks/speed --benchmark-columns=min,median,max,rounds

leaderboards: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" bash leaderboards/rebuild.sh

site: .venv/installed
	$(BIN)/histozoo leaderboard leaderboards/*/results --out site

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

# TIAToolbox needs an older torch than ours, so it gets an environment of its own.
.venv-peer/installed:
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/python -m pip install tiatoolbox==2.1.3
	touch $@
