BIN ?= .venv/bin

.PHONY: help install test lint format docs serve-docs benchmark ci

help:  ## List the tasks
	@grep -E '^[a-z-]+:.*##' Makefile | sed -E 's/:.*## /\t/' | expand -t 12

install:  ## Create .venv with every development dependency, and install the Git hooks
	python3 -m venv .venv
	$(BIN)/pip install -q -e ".[dev]"
	$(BIN)/pre-commit install

test:  ## Run the tests; set HW3_DATA to include those on real data
	$(BIN)/python -m pytest -n 2 --dist worksteal

lint:  ## Check style, types and the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format:  ## Format the code and apply safe fixes
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs:  ## Build the documentation site in site/
	$(BIN)/zensical build --clean --strict

serve-docs:  ## Preview the documentation site
	$(BIN)/zensical serve

benchmark:  ## Print the table of speed targets; pass options in ARGS
	$(BIN)/python -m experiments.benchmarks --only targets $(ARGS)

ci:  ## Run everything that CI runs
	bash .ci/run
