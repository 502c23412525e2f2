PYTHON ?= python3
# What `make setup` installs besides the package. CI adds the optional extras and the browser tests' driver.
INSTALL ?= -e . --group dev
BIN := .venv/bin
# These run in the environment that has Harbor and Inspect.
INTEGRATIONS := tests/integrations/harbor tests/integrations/inspect
PYTEST := $(BIN)/pytest -n 3 --dist worksteal --ignore tests/harbor $(INTEGRATIONS:%=--ignore %)
# Harbor needs Python 3.12 or later. It and Inspect hold some libraries back, so they get an environment and
# a lock of their own.
HARBOR_PYTHON ?= $(shell for python in python3 python3.12 python3.13 python3.14 "$$HOME"/.pyenv/versions/3.1[2-9]*/bin/python; do \
	"$$python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo "$$python" && break; done)

.PHONY: setup setup-harbor demo test test-slow test-integrations test-harbor test-vm test-real-model test-trl lint docs bench lock

setup: .venv/.installed

.venv/.installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name one with: make PYTHON=python3.11")'
	@# Debian's Python has no ensurepip unless python3-venv is installed, but its own pip can stand in.
	$(PYTHON) -m venv .venv || { $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $(BIN)/python install --quiet pip; }
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --upgrade pip
	$(BIN)/python -m pip install --quiet --constraint requirements.lock $(INSTALL)
	@touch $@

demo: setup
	$(BIN)/runner run tasks/pf-e2e-change-request --min-score 1

test: setup
	$(PYTEST) -m "not slow and not sweep" $(ARGS)

test-slow: setup
	$(PYTEST) -m "slow and not sweep" $(ARGS)

setup-harbor: .venv-harbor/.installed

.venv-harbor/.installed: pyproject.toml requirements-integrations.lock | .venv/.installed
	@test -n "$(HARBOR_PYTHON)" || { echo "Harbor needs Python 3.12 or later. Name one with: make HARBOR_PYTHON=python3.12" >&2; exit 1; }
	"$(HARBOR_PYTHON)" -m venv --clear --without-pip .venv-harbor
	$(BIN)/uv pip install --quiet --python .venv-harbor/bin/python -r requirements-integrations.lock -e .
	@touch $@

test-integrations: setup-harbor
	.venv-harbor/bin/pytest -n 3 --dist loadfile $(INTEGRATIONS) $(ARGS)

test-harbor: setup setup-harbor
	$(BIN)/pytest tests/harbor $(ARGS)

.venv-model/model.gguf: | .venv/.installed
	$(PYTHON) -m venv --clear --without-pip .venv-model
	$(BIN)/python -m pip --python .venv-model/bin/python install --quiet gguf huggingface-hub safetensors
	.venv-model/bin/python tests/real_model/convert.py $@

# Not in CI: it downloads a model of 700 MB, and needs llama.cpp's `llama-server` on the PATH.
test-real-model: setup .venv-model/model.gguf
	$(BIN)/python -m tests.real_model.run .venv-model/model.gguf

test-vm: setup
	tests/vm/run

.venv-trl/.installed: pyproject.toml | .venv/.installed
	$(PYTHON) -m venv --clear --without-pip .venv-trl
	$(BIN)/python -m pip --python .venv-trl/bin/python install --quiet torch==2.13.0 trl==1.20.0 -e .
	@touch $@

# Not in CI: it installs torch.
test-trl: .venv-trl/.installed
	.venv-trl/bin/python -m tests.real_trainer.run

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python docs/generate.py

bench: setup
	$(BIN)/python -m benchmarks $(TOPICS)

lock:
	uv pip compile --quiet pyproject.toml --extra bedrock --extra claude --extra google --extra ray \
		--group dev --group browser --universal --python-version 3.11 --no-header --no-annotate -o requirements.lock
	uv pip compile --quiet pyproject.toml --extra harbor --extra inspect --group integrations \
		--universal --python-version 3.12 --no-header --no-annotate -o requirements-integrations.lock
