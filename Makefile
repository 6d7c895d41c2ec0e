PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-faults lint bench

demo: .venv/with-base
	@$(BIN)/python cookbooks/agent-path-correction/demo.py $(ARGS)

test: .venv/with-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

test-faults: .venv/with-dev
	$(BIN)/python -m pytest -m 'slow_fault or not slow_fault' --require-asd tests/faults $(ARGS)

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

.venv/with-%: pyproject.toml
	@echo "Installing into .venv; this happens once." >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.$(if $(filter base,$*),,[$*])' >&2
	@touch $@
