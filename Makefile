PYTHON ?= python3
BIN := .venv/bin
SHELL_SCRIPTS := .ci/run docker/run-sandbox $(wildcard scripts/* prolog_epilog/* docs/recipes/*.sh)
export PYTHON

.PHONY: demo test lint lock

demo:
	@scripts/install-packages
	@$(MAKE) --no-print-directory -s .venv/installed
	$(BIN)/slurm-gpu-sched demo

test:
	@scripts/install-packages test
	@$(MAKE) --no-print-directory lint
	$(BIN)/pytest --numprocesses=3 --dist=loadfile

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/shellcheck $(SHELL_SCRIPTS)

.venv/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@echo "Installing the packages in requirements.lock into .venv"
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev --extra report --extra sweep --output-file requirements.lock pyproject.toml
