# Every target sets up what it needs in .venv, and rebuilds only what changed.
PYTHON ?= python3
# The oldest GPU that the GPU kit runs on.
GPU_ARCH ?= sm_80
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
CXX_SOURCES := $(shell find dialect -name '*.cpp' -o -name '*.h')
NATIVE := $(CXX_SOURCES) $(shell find dialect cmake -name '*.td' -o -name '*.cmake' -o -name '*.txt' -o -name '*.py') CMakeLists.txt
# The transform ops are derived from these.
NATIVE += $(wildcard python/tirbridge/schedule/primitives/*.py) $(addprefix python/tirbridge/,schedule/methods.py auto/driver.py auto/tensorizing.py)
# The list of Python files is an input, since an editable install records it.
MODULES := $(shell find python -name '*.py' | sort | cksum | cut -d' ' -f1)
BUILT := .venv/built-$(MODULES)

.PHONY: build wheel demo test test-long evidence gpu-kit bench lint style tidy format reference clean
.SECONDARY:

build: $(BUILT)

# It reuses the objects in build/.
wheel: $(BUILT)
	rm -f dist/*.whl
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m pip wheel --quiet --no-deps --no-build-isolation -Cbuild-dir=build -w dist .

demo: $(BUILT) .venv/group-demo
	env -u OPENBLAS_CORETYPE $(BIN)/python docs/examples/matmul.py

test: $(BUILT) .venv/group-test
	@# Many tests start a process, which would otherwise compile the package again.
	$(BIN)/python -m compileall -q python
	TIRBRIDGE_SEED= $(BIN)/python -m pytest -n auto --dist worksteal -m 'not long'

# Every test, with over 20,000 random programs. `make test-long TIRBRIDGE_SEED=N` repeats a run.
test-long: $(BUILT) .venv/group-test
	@export TIRBRIDGE_SEED=$${TIRBRIDGE_SEED:-$$($(BIN)/python -c 'import random; print(random.randrange(1, 10**8))')}; \
	  echo "TIRBRIDGE_SEED=$$TIRBRIDGE_SEED"; $(BIN)/python -m pytest -n auto --dist worksteal

# Checks by other people's tools, which stay out of the other targets' sight.
evidence: $(BUILT) .venv/group-test .venv/evidence
	PYTHONPATH=.venv/evidence TRITON_HOME=.venv/evidence $(BIN)/python -m pytest tests/evidence

gpu-kit: $(BUILT) .venv/group-test
	rm -rf dist/gpu-kit
	PYTHONPATH=tests:tests/python:tests/benchmarks $(BIN)/python -m gpu_kit.build dist/gpu-kit --arch $(GPU_ARCH)

bench: $(BUILT) .venv/group-bench .venv/group-openvino
	@# OPENBLAS_CORETYPE would hold NumPy to an older CPU's kernels.
	@# Each runs even if an earlier one misses a target, and a miss in any fails.
	unset OPENBLAS_CORETYPE; missed=0; for name in run suite sizes tvm_llm models attention llm classic; do $(BIN)/python tests/benchmarks/$$name.py || missed=1; done; exit $$missed

lint: style tidy

style: $(BUILT) .venv/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

tidy: $(BUILT) .venv/group-lint
	@# The files that are compiled together are checked together.
	sed -nE 's/^ *"file": "(.*(dialect\/[A-Za-z\/]+\.cpp|unity_.*))",?$$/\1/p' build/compile_commands.json \
	  | xargs -n 1 -P $$(getconf _NPROCESSORS_ONLN) $(BIN)/clang-tidy --quiet -p build

format: .venv/group-lint
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .
	$(BIN)/clang-format -i $(CXX_SOURCES)

reference: $(BUILT)
	$(BIN)/python docs/reference/generate.py

clean:
	rm -rf .venv build dist

.venv/tools: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1' cmake ninja
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires'], sep='\n')" > .venv/build-requirements.txt
	$(PIP) -r .venv/build-requirements.txt
	touch $@

.venv/group-%: .venv/tools
	$(PIP) --group $*
	touch $@

# Its dependencies would bring its telemetry.
.venv/group-openvino: .venv/tools
	$(PIP) --no-deps --group openvino
	touch $@

.venv/evidence: tests/evidence/requirements.txt | .venv/tools
	rm -rf $@ $@.new
	$(PIP) --no-deps --no-compile --target $@.new -r $<
	mv $@.new $@

$(BUILT): .venv/tools $(NATIVE)
	@echo "Building the dialect. The first build takes three minutes on two recent cores, and longer on older ones."
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) --no-build-isolation -Cbuild-dir=build --editable .
	rm -f .venv/built-*
	touch $@
