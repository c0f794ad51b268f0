# Each target installs what it needs in .venv, and again whenever pyproject.toml changes.
#
#   make demo    prove a PoRep-shaped circuit, and draw its timelines
#   make test    run the tests; ARGS="-k prover" goes to pytest
#   make lab     open the notebooks in JupyterLab
#   make lint    ruff and pyright
#
# PYTHON=python3.12 chooses the interpreter that a new .venv is made from.
# CUDA_EXTRA=cuda12 chooses the CUDA packages, and CUDA_EXTRA= leaves them out.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# They are installed without a GPU too, so that the tests can compile the CUDA kernels.
# CUDA 13 needs driver 580. A broken nvidia-smi prints a sentence where the version would be.
ifeq ($(shell uname -s),Linux)
OLD_DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
	| awk -F. '$$1 ~ /^[0-9]+$$/ && $$1 < 580')
CUDA_EXTRA ?= $(if $(OLD_DRIVER),cuda12,cuda)
endif

STAMP := $(VENV)/installed-$(or $(CUDA_EXTRA),cpu)
COMMA := ,

.PHONY: demo test lab lint
.NOTPARALLEL:

demo: $(STAMP)
	$(BIN)/msmlab demo $(ARGS)

# With the cache full, the workers do not each compile the same kernels.
test: $(STAMP)-test
	$(BIN)/python -c "from msmlab.workbench import precompile; precompile()"
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

lab: $(STAMP)-lab
	$(BIN)/jupyter-lab $(ARGS) notebooks

lint: $(STAMP)-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

$(STAMP): pyproject.toml | $(BIN)/pip
	@rm -f $@
	$(BIN)/pip install --disable-pip-version-check --editable ".$(if $(CUDA_EXTRA),[$(CUDA_EXTRA)])"
	@touch $@

$(STAMP)-test $(STAMP)-lab $(STAMP)-lint: $(STAMP)-%: pyproject.toml | $(BIN)/pip
	@rm -f $@
	$(BIN)/pip install --disable-pip-version-check --editable ".[$*$(CUDA_EXTRA:%=$(COMMA)%)]"
	@touch $@ $(STAMP)

# pip comes last in a new environment. One that was left without it must not pin its interpreter.
$(BIN)/pip:
	@"$(PYTHON)" -c "import sys; sys.exit(sys.version_info < (3, 11))" 2>/dev/null || { \
		echo "msmlab needs Python 3.11 or newer, but $(PYTHON) is" \
			"$$("$(PYTHON)" --version 2>/dev/null || echo "missing or too old")." >&2; \
		echo "Name another, as in: make $(or $(MAKECMDGOALS),demo) PYTHON=python3.12" >&2; \
		exit 1; }
	@rm -f $(BIN)/python*
	"$(PYTHON)" -m venv $(VENV)
