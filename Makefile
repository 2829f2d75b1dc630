PYTHON ?= python3
PYMC ?= pymc
VENV := .venv
BIN := $(VENV)/bin
CYTHON := $(shell find fastlap/_core -name "*.pyx" -o -name "*.pxd")
CORE := $(CYTHON) $(shell find fastlap/_core -name "*.c" -o -name "*.h")
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := -m pytest -q -n 2 --dist loadfile $(TESTS)
SANITIZED := $(abspath build/sanitize)
REPORTS := $(SANITIZED)/reports
WHEEL := build/dist/*.whl
STRICT := -O3 -Wall -Wextra -Werror
KERNEL_TESTS := tests/core/test_simd.py tests/kernels tests/families tests/densities/test_smoothness.py
TRY := PYTHON=$(PYTHON) tools/try-install

.PHONY: demo develop test sanitize test-wheel test-install test-clang test-arm test-oldest test-pymc lint docs \
	refresh-docs warnings bench asv-quick clean

demo: $(VENV)/.built
	$(BIN)/python examples/faithful.py

# Installs the tools of test, lint, docs, asv-quick and test-wheel at once, which is quicker than one target at a time.
develop: $(VENV)/.built
	$(INSTALL) "fastlap-bayes[test,lint,docs,asv,build]"
	touch $(addprefix $(VENV)/.with-,test lint docs asv build)

test: $(VENV)/.with-test
	$(BIN)/python $(PYTEST)

# Reports go to files, so that one from a child process still fails the run. Beside ASan, GCC's UBSan cannot write one,
# so it aborts and ASan reports that. CPython leaks by design, and ASan needs libstdc++ to follow LLVM's exceptions.
sanitize: $(VENV)/.with-test
	FASTLAP_SANITIZE=1 CC=gcc $(BIN)/python setup.py --quiet build --build-base $(SANITIZED) --build-lib $(SANITIZED)/lib
	rm -rf $(REPORTS)
	mkdir $(REPORTS)
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2:handle_abort=1:log_path=$(REPORTS)/asan \
	UBSAN_OPTIONS=abort_on_error=1:log_path=$(REPORTS)/ubsan FASTLAP_REPORTS=$(REPORTS) \
	PYTHONSAFEPATH=1 PYTHONPATH=$(SANITIZED)/lib:$(CURDIR)/tools/sanitize:$(CURDIR) \
	$(BIN)/python $(PYTEST) -m "not memory" -o pythonpath= -p no:unraisableexception --capture=sys; \
	status=$$?; ! grep -rh "" $(REPORTS) && exit $$status

test-wheel: build/dist/.built
	$(TRY) $(WHEEL)

# The clone holds only what is committed.
test-install: test-wheel
	$(TRY) build/dist/*.tar.gz
	$(TRY) "git+file://$(CURDIR)"

test-clang: build/dist/.built
	CC=clang $(TRY) "$$(echo build/dist/*.tar.gz)[test]" -- $(KERNEL_TESTS)

test-arm: build/dist/.built
	PYTHON=$(abspath $(BIN))/python tools/try-arm build/dist/*.tar.gz $(or $(TESTS),$(KERNEL_TESTS))

test-oldest: build/dist/.built
	$(TRY) "$$(echo $(WHEEL))[test]" $$(sed -n '/^dependencies/ { s/.*\[//; s/[]",]//g; s/>=/==/gp; }' pyproject.toml) \
	-- $(or $(TESTS),tests)

test-pymc: build/dist/.built
	$(TRY) "$$(echo $(WHEEL))[pymc]" "$(PYMC)" matplotlib pytest pytest-xdist -- tests/foreign/test_pymc.py

# mypy reads the types of the optional dependencies, which come with the tests.
lint: $(VENV)/.with-lint $(VENV)/.with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(CYTHON)
	$(BIN)/mypy
	$(BIN)/stubtest fastlap._core --mypy-config-file pyproject.toml --allowlist tools/stubtest-allowlist.txt

docs: $(VENV)/.with-docs
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env --doctree-dir build/doctrees docs build/docs

refresh-docs: $(VENV)/.with-test
	$(BIN)/python -m docs.refresh

warnings:
	mkdir -p build
	for cc in gcc clang; do for source in fastlap/_core/simd/c/*.c; do \
	$$cc $(STRICT) -c $$source -o build/warnings.o || exit; done; \
	echo '#include "fastlap/_core/util/parallel.h"' | $$cc $(STRICT) -D_GNU_SOURCE -fsyntax-only -xc - || exit; done

# It also needs Rscript with the packages logspline, lme4, glmmTMB, mgcv and HSAUR3.
bench: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks.mixed.speed
	$(BIN)/python -m benchmarks.compare
	$(BIN)/python -m benchmarks.foreign
	$(BIN)/python -m benchmarks.centred

# Runs every benchmark once, to show that it works. The timings mean nothing.
asv-quick: $(VENV)/.with-asv
	$(BIN)/asv machine --yes
	FASTLAP_QUICK=1 $(BIN)/asv run --python=same --quick --dry-run --show-stderr

clean:
	rm -rf $(VENV) .asv build *.egg-info
	find fastlap/_core -name "*.so" -delete

# `build` makes the wheel from the sdist, so a file that the sdist lacks is missed here. It would add any that an old
# SOURCES.txt names.
build/dist/.built: $(VENV)/.with-build MANIFEST.in $(shell find fastlap -name "*.py" -o -name "*.pyi")
	rm -rf build/dist *.egg-info
	$(BIN)/python -m build --quiet --outdir build/dist
	touch $@

# Adds one of the extras in pyproject.toml. pip finds the package installed already, and so does not compile it again.
$(VENV)/.with-%: $(VENV)/.built
	$(INSTALL) "fastlap-bayes[$*]"
	touch $@

$(VENV)/.built: pyproject.toml setup.py $(CORE)
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable ".[plot]"
	$(BIN)/python -m compileall -q fastlap
	touch $@
