# uv installs where it is present, and `make UV=` uses pip. TORCH=cpu takes torch without CUDA: see docs/install.md.
UV ?= $(shell command -v uv)
BIN := .venv/bin
INSTALLED := .venv/.installed
DEVELOPER := .venv/.developer
OLDEST := .venv/oldest
# One thread for each of the two processes, and cached bytecode for the many that the tests start.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest \
	--numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: demo test quick slow oldest compat lint reference bench chaos

demo: $(INSTALLED)
	$(BIN)/study run demo

test: $(DEVELOPER)
	$(PYTEST) -m "not slow" $(TESTS)

quick: lint
	$(PYTEST) -m "not services and not slow" $(TESTS)

slow: $(DEVELOPER)
	$(PYTEST) -m slow $(TESTS)

oldest: $(DEVELOPER)
	$(BIN)/python -m tests.environments $(OLDEST) $(RAY)
	$(subst $(BIN),$(OLDEST)/bin,$(PYTEST)) -m "not slow" $(TESTS)

compat: $(DEVELOPER)
	$(BIN)/python -m tests.compat

lint: $(DEVELOPER)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(DEVELOPER)
	$(BIN)/python -m tests.docs.reference

bench: $(INSTALLED)
	missed=0; for part in distortion search tables engine streaming studies verdicts folds defaults; do $(BIN)/python -m benchmarks.$$part || missed=1; done; exit $$missed

chaos: $(DEVELOPER)
	$(BIN)/python -m tests.cluster.chaos

ifneq ($(UV),)
INSTALL := "$(UV)" pip install --python $(BIN)/python $(if $(TORCH),--torch-backend $(TORCH))

$(BIN)/python:
	"$(UV)" venv --seed $(if $(PYTHON),--python $(PYTHON)) .venv
else
PYTHON ?= python3
INSTALL := $(BIN)/python -m pip install
# A step of its own, because that index lacks most other packages.
TORCH_FIRST := $(if $(TORCH),$(INSTALL) torch torchvision --index-url https://download.pytorch.org/whl/$(TORCH))

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "risksweep needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
endif

$(INSTALLED): pyproject.toml | $(BIN)/python
	$(TORCH_FIRST)
	$(INSTALL) --editable .
	@touch $@

$(DEVELOPER): pyproject.toml | $(BIN)/python
	$(TORCH_FIRST)
	$(INSTALL) --editable '.[dev]'
	@touch $(INSTALLED) $@
