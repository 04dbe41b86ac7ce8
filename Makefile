PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# What buildah builds is tested with Apptainer, so Docker is chosen unless both are there.
have = $(shell command -v $(1))
ENGINE ?= $(if $(call have,docker),$(if $(and $(call have,buildah),$(call have,apptainer)),buildah,docker),buildah)
IMAGE ?= bids-brainsim:$(shell cut -d '"' -f 2 bids_brainsim/version.py)

.PHONY: install demo test test-oldest test-newest lint bench descriptor image container-test cluster-test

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

# The same tests, in an environment of its own, on the lowest versions that pyproject.toml allows or on the latest.
test-oldest: RESOLUTION = lowest-direct
test-newest: RESOLUTION = highest
test-oldest test-newest:
	$(PYTHON) -m venv --clear .venv-$@
	.venv-$@/bin/python -m pip install --quiet uv
	.venv-$@/bin/uv pip install --quiet --compile-bytecode --python .venv-$@ --resolution $(RESOLUTION) -e ".[dev]"
	.venv-$@/bin/python -m pytest -n auto --maxprocesses 4

COHORT ?= build/bench/phantoms

build/bench/phantoms: | install
	$(BIN)/bids-brainsim-demo $@ --per-class 134 --voxel-size 2

.venv-peer/.installed: benchmarks/requirements-peer.txt
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/python -m pip install --quiet -r $<
	touch $@

bench: install .venv-peer/.installed $(COHORT)
	$(BIN)/python benchmarks/compare.py $(COHORT) --peer .venv-peer/bin/python

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

cluster-test: $(VENV)/.dev-installed
	$(BIN)/python -m pytest tests/on_slurm.py

descriptor: install
	$(BIN)/python -m bids_brainsim.cli.descriptor > descriptor.json

image:
	container/build $(ENGINE) $(IMAGE)

container-test: image $(VENV)/.dev-installed
	ENGINE=$(ENGINE) IMAGE=$(IMAGE) $(BIN)/python -m pytest container
