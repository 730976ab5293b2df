# Each target installs its dependencies in .venv. Needs Python 3.14 or later.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench wheel upgrade lowest constraints

demo: .venv/has-busyhour
	$(BIN)/busyhour demo $(ARGS)

test: .venv/has-dev
	-$(BIN)/busyhour compile
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-dev .venv/has-peers .venv/has-prophet
	$(BIN)/python -m benchmarks $(ARGS)

# Checks the contents of each distribution, then installs the wheel outside the checkout and runs it.
# FROM=git installs from the checkout's git URL instead. ONLY=imports skips the tests that compile.
wheel: .venv/has-dev
	$(BIN)/pytest tests/installed/check_install.py \
		-k "distribution or (from_$(or $(FROM),wheel) and $(or $(ONLY),test))"

# Resumes from the state that each release stores, and runs the examples in each release's docs.
upgrade: .venv/has-dev
	$(BIN)/pytest tests/released/check_upgrade.py tests/released/check_examples.py $(ARGS)

# Runs the tests in build/lowest, with each dependency at the lower bound that pyproject.toml gives.
lowest: .venv/has-busyhour
	rm -rf build/lowest
	$(PYTHON) -m venv --without-pip build/lowest
	grep -oE '"[a-z0-9-]+(\[[a-z0-9,]+\])?>=[0-9.]+' pyproject.toml \
		| sed -E 's/"|\[.*\]//g; s/>=/==/' > build/lowest/pins.txt
	$(BIN)/python -m pip --python build/lowest install --quiet --no-compile \
		--constraint build/lowest/pins.txt --editable ".[librdkafka,pandas,schemas]" --group dev
	NUMBA_CACHE_DIR=$(CURDIR)/build/lowest/kernels build/lowest/bin/pytest $(ARGS)

# Pins every package that pyproject.toml requires. To upgrade a package, delete its line first.
constraints: .venv/has-busyhour
	$(INSTALL) --dry-run --ignore-installed --report .venv/resolved.json . --group dev --group peers --group prophet
	$(BIN)/python -c 'import json; \
		packages = (item["metadata"] for item in json.load(open(".venv/resolved.json", "rb"))["install"]); \
		pins = (package["name"] + "==" + package["version"] for package in packages if package["name"] != "busyhour"); \
		print(*sorted(pins, key=str.lower), sep="\n", file=open("constraints.txt", "w"))'

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.14 or later is needed: make PYTHON=python3.14" \
		if sys.version_info < (3, 14) else 0)'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/has-busyhour: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable .
	@touch $@

.venv/has-dev .venv/has-peers .venv/has-prophet: .venv/has-%: .venv/has-busyhour
	$(INSTALL) --group $*
	@touch $@
