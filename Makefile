PYTHON ?= python3
BIN := .venv/bin
CONDA_ENV ?= build/detectron2

.PHONY: install demo tools test test-detectron2 lint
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

# detectron2 is not on PyPI. conda-forge has it, with the torch that it was built against.
$(CONDA_ENV)/installed: pyproject.toml constraints.txt
	micromamba create --yes --quiet --prefix $(abspath $(CONDA_ENV)) --override-channels --channel conda-forge \
		python=3.12 pip 'detectron2=0.6=cpu*' 'pytorch=*=cpu*' 'torchvision=*=cpu*'
	grep -vE '^(torch|torchvision)==' constraints.txt > $(CONDA_ENV)/constraints.txt
	$(CONDA_ENV)/bin/pip install --quiet --no-compile --constraint $(CONDA_ENV)/constraints.txt --editable . pytest playwright
	touch $@

test-detectron2: $(CONDA_ENV)/installed
	$(CONDA_ENV)/bin/pytest tests/detectron2_suite.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
