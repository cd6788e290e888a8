# Each target sets up what it needs. Pass flags like this: make train ARGS="--preset montezuma-fast"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# TORCH: pip's arguments for another build of torch, which then stays in the venv.
OTHER_TORCH := $(VENV)/.torch-$(firstword $(shell echo '$(TORCH)' | cksum))

XLA_VENV ?= .venv-xla
TESTS_AT_ONCE ?= logical
SIDE_BY_SIDE ?= --numprocesses $(TESTS_AT_ONCE) --maxprocesses 4 --dist worksteal

.PHONY: demo train test test-all test-xla lint bench bench-accelerator

demo: $(VENV)/.installed
	$(BIN)/rnd eval examples/agents/montezuma.pt --video demo.mp4 $(ARGS)

train: $(VENV)/.installed $(if $(TORCH),$(OTHER_TORCH))
	$(BIN)/python montezuma_train.py $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m "not slow" $(ARGS)

# One more than the cores, since many of these tests wait for processes of their own.
test-all: test
	$(MAKE) $(VENV)/.installed-slow
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) --numprocesses $$(($$(nproc) + 1)) -m slow $(ARGS)

# torch-xla on its CPU back end, beside the torch that it needs. The flag makes compiling much quicker.
test-xla: $(XLA_VENV)/.installed
	PJRT_DEVICE=CPU TPU_SKIP_MDS_QUERY=1 XLA_FLAGS=--xla_backend_optimization_level=0 \
		$(XLA_VENV)/bin/python -m pytest $(SIDE_BY_SIDE) tests/devices tests/test_compatibility.py $(ARGS)

bench: $(VENV)/.installed-dev
	$(BIN)/python -u -m benchmarks.speed $(ARGS)

bench-accelerator: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.accelerator $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

$(OTHER_TORCH): $(VENV)/.installed
	rm -f $(VENV)/.torch-*
	$(BIN)/python -m pip install --force-reinstall $(TORCH)
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev]"
	touch $@

$(VENV)/.installed-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pip install -c constraints.txt -e ".[slow-test]"
	touch $@

$(XLA_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(XLA_VENV)
	grep -v '^torch==' constraints.txt > $(XLA_VENV)/constraints.txt
	$(XLA_VENV)/bin/python -m pip install -c $(XLA_VENV)/constraints.txt -e ".[xla,test,notebook-test]" torch==2.9.0
	touch $@
