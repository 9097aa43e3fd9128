PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: bench demo lint lowest scenarios test wheel

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@

demo: $(VENV)/.installed
	$(BIN)/wavelocus demo

test: $(VENV)/.installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

scenarios: $(VENV)/.installed
	$(BIN)/pytest -m scenario tests/pipeline

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

wheel: $(VENV)/.installed
	.ci/wheel $(BIN)/python

lowest:
	.ci/lowest $(PYTHON) $(VENV)-lowest

bench: $(VENV)/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/pip install --quiet --no-deps devito==4.8.23
	$(BIN)/python -m benchmarks
