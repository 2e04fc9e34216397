PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo tools test lint
install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/fairset demo

# An S3 server, a TLS proxy and a stock gRPC client. Tests that need one are skipped without it.
tools: .tools/bin/weed

.tools/bin/weed:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools --channel conda-forge seaweedfs nginx grpcurl

test: install
	PATH="$$PATH:$(CURDIR)/.tools/bin" $(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
