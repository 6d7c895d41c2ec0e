PYTHON ?= python3
BIN := .venv/bin
CHECK_PYTHON := import sys; sys.version_info >= (3, 11) or sys.exit("This needs Python 3.11 or \
	later, and $(PYTHON) is %d.%d. Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" \
	% sys.version_info[:2])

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
	$(BIN)/lint-imports --no-cache

bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

.venv/with-%: pyproject.toml
	@test -x $(BIN)/pip && $(BIN)/python -c '$(CHECK_PYTHON)' 2>/dev/null \
		|| { $(PYTHON) -c '$(CHECK_PYTHON)' && $(PYTHON) -m venv --clear .venv; }
	@echo "Installing into .venv; this happens once." >&2
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.$(if $(filter base,$*),,[$*])' >&2
	@touch $@
