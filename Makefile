PYTHON ?= python3
BIN := .venv/bin
SOURCE := configs envs rewards training launch

.PHONY: setup quickstart test test-integration test-slow test-gpu gpu-check test-tools browser benchmark benchmark-sandboxes linked lint

setup: .venv/.installed
	@bash scripts/setup-sandbox.sh

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("termrise needs Python 3.11 or later: make setup PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$$(grep '^torch==' constraints.txt)"
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@if nvidia-smi -L >/dev/null 2>&1; then \
		$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("This machine has a GPU that torch " + torch.__version__ + " cannot use. Install a CUDA build of torch that suits its driver into .venv, then run make setup again.")'; \
	fi
	@touch $@

quickstart: setup
	$(BIN)/termrise train quickstart

# Each test belongs to exactly one of the next four targets.
test: setup lint
	@bash scripts/setup-test-pytest.sh
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile -m 'not (integration or slow or gpu)'

# Real Chromium, Docker, Harbor, DeepSpeed and vLLM.
test-integration: test-tools
	$(BIN)/pytest -q -m 'integration and not (slow or gpu or harbor)'
	build/harbor/bin/pytest -q -m 'harbor and not slow' tests/envs

test-slow: test-tools
	$(BIN)/pytest -q -m 'slow and not (gpu or harbor)'
	build/harbor/bin/pytest -q -m 'harbor and slow' tests/envs

test-gpu: setup .venv/.deepspeed
	$(BIN)/pytest -q -m gpu

test-tools: setup
	@bash scripts/setup-test-pytest.sh
	$(MAKE) browser build/base.tar
	$(MAKE) -j2 .venv/.deepspeed build/vllm/.installed build/harbor/.installed

browser:
	bash scripts/setup-test-browser.sh

build/base.tar: scripts/setup-test-docker.sh
	bash $<

build/harbor/.installed: scripts/setup-test-harbor.sh
	bash $<

.venv/.deepspeed: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[deepspeed]'
	@touch $@

build/vllm/.installed: scripts/setup-test-vllm.sh
	PYTHON=$(PYTHON) bash $<

benchmark: setup
	$(BIN)/python -m benchmarks

benchmark-sandboxes: setup build/base.tar build/harbor/.installed
	$(BIN)/python -m benchmarks.sandboxes

# It installs nothing, so that it runs on a host with no network. Without .venv it uses the packages that Python has.
gpu-check: linked
	PYTHONSAFEPATH=1 PYTHONPATH=build/typed:. $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check $(OPTIONS)

# The five folders as one package, for mypy and for a host on which termrise is not installed.
linked:
	@mkdir -p build/typed/termrise
	@for folder in $(SOURCE); do ln -sfn ../../../$$folder build/typed/termrise/$$folder; done
	@ln -sf ../../../termrise/__init__.py build/typed/termrise/

lint: .venv/.installed linked
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p termrise
