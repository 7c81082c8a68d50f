PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# Where this is set, each of the tests' processes compiles kinlore anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test test-lowest test-boinc test-windows lint bench bench-fleet bench-learning
.PHONY: system-test system-boinc system-windows browser
# What the system lacks is named before the minutes that PyTorch takes to install.
.NOTPARALLEL:

demo: install
	$(BIN)/kinlore train keycorridor
	$(BIN)/kinlore evaluate --episodes 200
	$(BIN)/kinlore watch --episodes 5 -o keycorridor.gif
	@echo "Open keycorridor.gif. To use kinlore itself, first run: source $(BIN)/activate"

install: $(VENV)/.installed

test: system-test browser $(VENV)/nginx/usr/sbin/nginx
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# The borrowed packages name a pytest plugin that the lowest platformdirs lacks.
test-lowest: $(VENV)/lowest/.installed
	$(VENV)/lowest/bin/python -m pytest -p no:platformdirs --numprocesses 2 -m lowest tests/test_lowest_versions.py
	$(VENV)/lowest/bin/python -m pytest -p no:platformdirs tests/envs/backends/test_twin.py -k installed_release

test-boinc: system-boinc $(VENV)/boinc/usr/bin/boinc $(VENV)/.installed-dev
	$(BIN)/pytest -m bundle

test-windows: system-windows $(VENV)/wine/.installed
	$(BIN)/pytest -m wine tests/windows

system-test system-boinc system-windows: system-%:
	@sh scripts/system_packages.sh $*

browser: $(VENV)/.installed-dev
	@command -v chromium >/dev/null || $(BIN)/playwright install --only-shell chromium || \
		{ echo "The tests need a browser. Have root run: apt-get install chromium"; exit 1; }

$(VENV)/lowest/.installed: $(VENV)/.installed-dev scripts/install_lowest.py
	$(BIN)/python scripts/install_lowest.py $(@D)
	@touch $@

$(VENV)/wine/.installed: $(VENV)/.installed-dev scripts/install_wine.py
	$(BIN)/python scripts/install_wine.py $(@D)
	@touch $@

# Debian's own programs, unpacked and not installed, which would start a service. With package
# lists of its own, apt needs no root.
APT := apt-get -qq -o Dir::State::Lists="$$PWD/lists" -o Dir::Cache="$$PWD/cache"
define unpack
mkdir -p $(1)/lists/partial $(1)/cache/archives/partial
cd $(1) && { $(APT) update || true; } && $(APT) download $(2) && \
	for package in *.deb; do dpkg -x $$package .; done && rm -rf lists cache
endef

$(VENV)/boinc/usr/bin/boinc: | $(BIN)/python
	$(call unpack,$(VENV)/boinc,boinc-client libboinc7 libxss1)

$(VENV)/nginx/usr/sbin/nginx: | $(BIN)/python
	$(if $(shell PATH=$$PATH:/usr/sbin command -v nginx),,$(call unpack,$(VENV)/nginx,nginx))

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/whole_command.py
	$(BIN)/python benchmarks/scouting.py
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
	$(BIN)/python benchmarks/mechanisms.py
	$(BIN)/python benchmarks/hosts.py
	$(BIN)/python benchmarks/zoo.py
	$(BIN)/python benchmarks/sac.py

$(BIN)/python:
	@PYTHON='$(PYTHON)' sh scripts/system_packages.sh python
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
