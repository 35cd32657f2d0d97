# Set-up builds .venv/ with micromamba, mamba or conda if one is on PATH, else with venv and pip.
PYTHON ?= python3
SOLVER := $(shell command -v micromamba || command -v mamba || command -v conda)
BIN := .venv/bin
READY := .venv/.ready

.PHONY: reproduce test lint lab env compare baseline

reproduce: $(READY)
	$(BIN)/dafa reproduce

test: lint
	$(BIN)/python -m pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: $(READY)
	$(BIN)/dafa lab notebooks

env: $(READY)

compare: reproduce
	$(BIN)/dafa baseline compare reports/quick

baseline: $(READY)
	$(BIN)/dafa baseline renew

$(READY): environment.yml pyproject.toml
	rm -rf .venv
ifeq ($(SOLVER),)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install $(PIP_FLAGS) --editable ".[dev]"
else
	"$(SOLVER)" env create --yes --prefix "$(CURDIR)/.venv" --file environment.yml
	$(BIN)/python -m pip install --no-deps --editable .
endif
	touch $@
