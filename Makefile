# Each target first builds backlit into .venv, compiling only what has changed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

NATIVE := $(shell find csrc codegen src/backlit/_table -name '*.h' -o -name '*.cpp' -o -name '*.py')

.PHONY: build demo test test-levels parity lint format bench clean

build: $(VENV)/.built

$(VENV)/.tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet scikit-build-core nanobind cmake ninja
	touch $@

$(VENV)/.built: $(VENV)/.tools pyproject.toml CMakeLists.txt $(NATIVE)
	@echo "Building backlit; the first time, this takes a few minutes."
	$(BIN)/pip install --quiet --no-build-isolation --editable ".[distributed,examples,test]"
	touch $@

$(VENV)/.pytorch: $(VENV)/.built
	$(BIN)/pip install --quiet torch==2.13.0
	touch $@

$(VENV)/.jax: $(VENV)/.built
	$(BIN)/pip install --quiet jax
	touch $@

$(VENV)/.linters: $(VENV)/.built
	$(BIN)/pip install --quiet clang-format import-linter mypy ruff
	touch $@

demo: build
	$(BIN)/python examples/digits.py

test: build
	$(BIN)/python -m pytest --quiet --ignore tests/parity

# The kernels again, at each vector level that this processor has.
test-levels: build
	for level in $$($(BIN)/python -c "from backlit import _core; print(*_core.supported_levels())"); do \
		echo "$$level"; BACKLIT_CPU=$$level $(BIN)/python -m pytest --quiet tests/table tests/kernels || exit; \
	done

parity: $(VENV)/.pytorch
	$(BIN)/python -m pytest --quiet tests/parity

# Options go in RACE, as in `make bench RACE="large --scale 0.5"`.
bench: $(VENV)/.pytorch $(VENV)/.jax
	$(BIN)/python benchmarks/race.py $(RACE)

lint: $(VENV)/.linters
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(filter csrc/%,$(NATIVE))
	$(BIN)/lint-imports

format: $(VENV)/.linters
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(filter csrc/%,$(NATIVE))

clean:
	rm -rf build $(VENV)
