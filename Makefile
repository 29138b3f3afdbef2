# Every target installs what it needs, into .venv and .tools.
PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALLED := .venv/.installed
# Live tests mostly wait, so more workers than cores pay. Each has a sandbox of its own.
WORKERS ?= 4
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

.DEFAULT_GOAL := help
.PHONY: help install tools demo sandbox test lint test-unit test-live generate format lock clean

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | awk -F':.*## ' '{printf "  %-16s %s\n", $$1, $$2}'

install: $(INSTALLED) ## Install Readyby and its development tools into .venv

$(INSTALLED): requirements/dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Readyby needs Python 3.11 or later: set PYTHON=/path/to/python")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements/dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

tools: install ## Install the pinned control plane, Prometheus and Helm into .tools
	@$(BIN)/python -m sandbox.tools

demo: tools ## Watch the operator scale a model ahead of traffic on a local cluster
	@exec $(BIN)/python -m sandbox.demo

sandbox: tools ## Run that cluster and the operator until Ctrl-C, for your own kubectl
	@exec $(BIN)/python -m sandbox

test: lint tools ## Run every check and test that CI runs
	$(PYTEST) tests

lint: install ## Check style, types, import layers and generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m hack.generate --check

test-unit: install ## Run the tests that need no cluster
	$(BIN)/pytest tests --ignore tests/live

test-live: tools ## Run the tests against the sandbox
	$(PYTEST) tests/live

generate: install ## Rewrite the generated files
	$(BIN)/python -m hack.generate

format: install ## Fix what ruff can fix
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

LOCK := uv pip compile --quiet --no-header --no-annotate --python-version 3.11 pyproject.toml
lock: ## Pin the dependencies of pyproject.toml (needs uv)
	$(LOCK) --group dev --output-file requirements/dev.txt
	$(LOCK) --constraint requirements/dev.txt --output-file requirements/runtime.txt

clean: ## Remove everything that make installed
	rm -rf .venv .tools .sandbox

include $(wildcard hack/*.mk)
