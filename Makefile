PYTHON ?= python3
# Installed only if .venv has no torch yet. Any release from 2.11 to 2.14 works.
TORCH ?= torch==2.13.0
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(PATH):$(BIN)
# Many containers set this, and each new process would then compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

NATIVE := $(shell find csrc kernels cmake build_support -type f -not -name '*.pyc') CMakeLists.txt setup.py
FORMATTED := $(shell find csrc kernels tests examples -path tests/data -prune -o -regex '.*\.\(h\|cpp\|c[lu]\|cuh\|inc\)' -print)

.PHONY: install demo frameworks test kernel-check lint format cost-report gpu-check gpu-rehearsal
install: $(VENV)/installed

PIP = $(BIN)/pip install --disable-pip-version-check $(PIP_FLAGS)

$(VENV)/installed $(VENV)/installed-for-this-cpu: $(NATIVE) pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -c 'import torch' 2>/dev/null || $(PIP) '$(TORCH)'
	$(PIP) --editable .
	touch $@
$(VENV)/installed-for-this-cpu: export TORCH_GINAR_ONLY_THIS_CPU = ON
# Python compiles the few modules that the demo uses sooner than pip would compile them all.
$(VENV)/installed-for-this-cpu: PIP_FLAGS = --no-compile

# The packages of one of pyproject.toml's extras, without building this one again.
$(VENV)/with-%: pyproject.toml | $(VENV)/installed
	$(BIN)/python -c 'import importlib.metadata as m; print(*(r.split(";")[0] for r in m.requires("torch_ginar") if "$*" in r.partition(";")[2]), sep="\n")' | xargs $(PIP)
	touch $@

# The tests need every instruction set. Until they have been built, the demo builds one.
demo: $(or $(wildcard $(VENV)/installed),$(VENV)/installed-for-this-cpu)
	$(BIN)/torch-ginar demo

# Third-party frameworks, and a header of CUTLASS. Their tests are skipped without them.
frameworks: $(VENV)/with-frameworks
	$(PIP) --no-deps nvidia-cutlass==4.2.0.0

test: install $(VENV)/with-test
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n auto --dist worksteal $(PYTEST_FLAGS)

lint: $(VENV)/with-lint $(VENV)/with-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)
	PATH="$(BIN):$$PATH" .ci/tidy

format: $(VENV)/with-lint
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(FORMATTED)

kernel-check:
	$(MAKE) --file tests/standalone/Makefile --jobs $(shell nproc) --output-sync --silent

cost-report: install $(VENV)/with-test
	$(BIN)/python -m devtools.cost_report $(COST_FLAGS)

# With the Python, torch and nvcc that are already there, or else those of .venv; it installs nothing.
gpu-check:
	$(shell $(PYTHON) -c 'import torch' 2>/dev/null && echo $(PYTHON) || echo $(BIN)/python) -m devtools.gpu_check $(GPU_FLAGS)

gpu-rehearsal: install $(VENV)/with-test
	PATH="$(BIN):$$PATH" $(BIN)/python -m devtools.gpu_check --rehearse --minutes 20 $(GPU_FLAGS)
