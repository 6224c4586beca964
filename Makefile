PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup demo test quick lint keys

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	touch $@

# About twelve minutes on two cores. Stopped, it goes on where it was. For seconds: make demo PRESET=tiny
PRESET ?= default
DEMO := runs/demo-$(PRESET)
SHEDDING := sample.trajectory=1  # the first held-out flow is too slow to shed vortices
demo: setup
	$(BIN)/launcher train --recipe meshgraphnet --config $(PRESET) --run-dir $(DEMO) --resume
	$(BIN)/launcher eval $(DEMO) --split test
	$(BIN)/launcher sample $(DEMO) --output $(DEMO)/rollout.png $(SHEDDING)
	$(BIN)/launcher sample $(DEMO) --output $(DEMO)/rollout.gif $(SHEDDING)

test: setup
	$(BIN)/pytest --numprocesses 2 --dist worksteal

quick: setup
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow'

keys: setup
	$(BIN)/python -m launcher.keys > docs/keys.md

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
