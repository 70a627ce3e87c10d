# `make run` and `make test` need Python 3.11 or later with its headers, make and cc. They set up all else in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA := $(if $(filter Linux,$(shell uname -s)),cuda)
comma := ,
TEST_EXTRAS := dev,opencl,distributed$(if $(CUDA),$(comma)$(CUDA))

.PHONY: run test lint clean

run: $(VENV)/.run
	$(BIN)/kbuild specs/

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --dist loadfile $(PYTEST_ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(CUDA),[$(CUDA)])'
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$(TEST_EXTRAS)]'
	touch $@
