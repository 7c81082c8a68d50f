PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo install test test-boinc lint bench bench-fleet bench-learning

demo: install
	$(BIN)/kinlore train keycorridor
	$(BIN)/kinlore evaluate --episodes 200
	$(BIN)/kinlore watch --episodes 5 -o keycorridor.gif
	@echo "Open keycorridor.gif. To use kinlore itself, first run: source $(BIN)/activate"

install: $(VENV)/.installed

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-boinc: $(VENV)/.installed-dev $(VENV)/boinc/usr/bin/boinc
	$(BIN)/pytest -m bundle

# Debian's own client, unpacked and not installed, which would start a service.
$(VENV)/boinc/usr/bin/boinc: | $(BIN)/python
	mkdir -p $(VENV)/boinc
	cd $(VENV)/boinc && apt-get download boinc-client libboinc7 libxss1 && \
		for package in *.deb; do dpkg -x $$package .; done

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/gpu.py
	$(BIN)/python benchmarks/curves.py
	$(BIN)/python benchmarks/asynchronous.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/suite.py

bench-fleet: $(VENV)/.installed
	$(BIN)/python benchmarks/calls.py
	$(BIN)/python benchmarks/browsing.py
	$(BIN)/python benchmarks/volunteers.py

bench-learning: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/keycorridor.py
	$(BIN)/python benchmarks/defaults.py
	$(BIN)/python benchmarks/hard_tasks.py
	$(BIN)/python benchmarks/sharing.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kinlore needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing kinlore and PyTorch into $(VENV); this takes a minute or two."
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-bench: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[bench]'
	@touch $@ $(VENV)/.installed
