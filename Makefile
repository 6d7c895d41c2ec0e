PYTHON ?= python3
BIN := .venv/bin
CHECK_PYTHON := import sys; sys.version_info >= (3, 11) or sys.exit("This needs Python 3.11 or \
	later, and $(PYTHON) is %d.%d. Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" \
	% sys.version_info[:2])

# For test-oldest: the release to install, and the tests whose outcome a release can change.
LANGGRAPH ?= 1.0.10
# LangGraph 1.0 accepts later releases of langgraph-prebuilt that cannot be imported beside it.
BESIDE := langchain $(if $(filter 1.0.%,$(LANGGRAPH)),'langgraph-prebuilt==1.0.8')
RELEASE_TESTS := $(patsubst %,tests/timetravel/test_%.py,checkout forks rebase replay timetravel) \
	tests/cli/test_browsing.py tests/cli/test_cli.py \
	$(patsubst %,tests/saver/test_%.py,async contract wrappers) \
	$(patsubst %,tests/checkpoints/test_%.py,copying deltas overlap pruning threads versions) \
	tests/storage/test_formats.py tests/storage/test_upgrading.py \
	tests/transfer/test_importing.py tests/test_compat.py tests/runs \
	-k 'not (embedded or 10_000 or record_count)'
FAULT_TESTS := -m 'slow_fault or not slow_fault' --require-asd tests/faults \
	tests/memory/test_faults.py

# Container images often set this. Each process that a test starts would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo ui test test-faults test-long test-oldest test-agent-server lint bench

demo: .venv/with-ui
	@$(BIN)/python cookbooks/agent-path-correction/demo.py $(ARGS)

ui: .venv/with-ui .venv/with-agents
	@$(BIN)/python cookbooks/viewer/demo.py $(ARGS)

# More processes than a small machine has cores, because many tests wait.
test: .venv/with-dev
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal $(ARGS)

test-faults: .venv/with-dev
	$(BIN)/python -m pytest $(FAULT_TESTS) $(ARGS)
	TEST_WITH_KEYS=1 $(BIN)/python -m pytest $(FAULT_TESTS) $(ARGS)

test-long: .venv/with-dev
	$(BIN)/python -m pytest --numprocesses 2 -m long $(ARGS)

test-oldest: .venvs/langgraph-$(LANGGRAPH)/ready
	$(<D)/bin/python -m pytest --require-aerospike $(RELEASE_TESTS) $(ARGS)

test-agent-server: .venvs/agent-server/ready
	$(<D)/bin/python -m pytest --require-aerospike -m agent_server tests/saver/test_agent_server.py $(ARGS)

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
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]' >&2
	@touch $@

COMMA := ,

# An environment for each set of packages that cannot share .venv: $(call apart,requirements)
define apart
@$(PYTHON) -c '$(CHECK_PYTHON)' && $(PYTHON) -m venv --clear $(@D)
@echo "Installing into $(@D); this happens once." >&2
@$(@D)/bin/pip install --quiet --disable-pip-version-check --editable $(1) >&2
@touch $@
endef

.venvs/langgraph-%/ready: pyproject.toml
	$(call apart,'.[test]' 'langgraph==$*' $(BESIDE))

.venvs/agent-server/ready: pyproject.toml
	$(call apart,'.[test$(COMMA)agent-server]')
