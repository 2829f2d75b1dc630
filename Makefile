PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
CORE := $(wildcard fastlap/_core/*.pyx fastlap/_core/*.pxd fastlap/_core/c/*)

.PHONY: demo test lint bench asv-quick clean

demo: $(VENV)/.built
	$(BIN)/python examples/faithful.py

test: $(VENV)/.built
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: $(VENV)/.built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint fastlap/_core/*.pyx fastlap/_core/*.pxd
	$(BIN)/mypy

# It also needs Rscript with the logspline package.
bench: $(VENV)/.built
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks.compare

# Runs every benchmark once, to show that it works. The timings mean nothing.
asv-quick: $(VENV)/.built
	$(BIN)/asv machine --yes
	FASTLAP_QUICK=1 $(BIN)/asv run --python=same --quick --dry-run --show-stderr

clean:
	rm -rf $(VENV) .asv build *.egg-info fastlap/_core/*.so

$(VENV)/.built: pyproject.toml setup.py $(CORE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[plot,test,lint,asv]"
	$(BIN)/python -m compileall -q fastlap
	touch $@
