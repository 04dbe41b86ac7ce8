PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint bench

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt -e .
	touch $@

$(VENV)/.dev-installed: $(VENV)/.installed requirements-dev.txt
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	touch $@

demo: install
	rm -rf build/demo/phantoms
	$(BIN)/bids-brainsim-demo build/demo/phantoms
	$(BIN)/bids-brainsim build/demo/phantoms build/demo/synthetic group --seed 0 --overwrite

test: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -n auto --maxprocesses 4

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.PHONY: cluster-test
cluster-test: $(VENV)/.dev-installed
	$(BIN)/python -m pytest tests/on_slurm.py
