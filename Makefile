# Each target first builds backlit into .venv, compiling only what has changed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

NATIVE := $(shell find csrc codegen src/backlit/_table -name '*.h' -o -name '*.cpp' -o -name '*.py')

.PHONY: build demo test test-levels test-devices test-gpu parity lint format bench bench-gpu clean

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

# Neither package needs a GPU or a driver to be imported, or to compile.
$(VENV)/.cupy: $(VENV)/.built
	$(BIN)/pip install --quiet cupy-cuda13x nvidia-cuda-nvrtc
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

# The cuda backend without a GPU: on the simulator, through NVRTC, and against CuPy's signatures.
test-devices: $(VENV)/.cupy
	BACKLIT_CUDA_SIMULATOR=2 BACKLIT_NEEDS_CUPY=1 $(BIN)/python -m pytest --quiet -n 2 --dist loadfile tests/devices

# These two install nothing: they use the backlit, CuPy, pytest and PyTorch that GPU_PYTHON has.
GPU_PYTHON ?= $(PYTHON)
ON_GPU := env -u BACKLIT_CUDA_SIMULATOR $(GPU_PYTHON)

test-gpu:
	$(ON_GPU) -c "import backlit; print(backlit.cuda.get_device_name())"
	$(ON_GPU) -m pytest --quiet tests/devices

bench-gpu:
	$(ON_GPU) benchmarks/gpu_race.py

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
