# Each target does its own set-up, in .venv. It needs only Python 3.11+ and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The embedded model is installed only when no endpoint or key is set. The test extra has each provider's package.
HOSTED := $(OPENAI_BASE_URL)$(OPENAI_API_BASE)$(OPENAI_API_KEY)$(ANTHROPIC_API_KEY)$(GOOGLE_API_KEY)$(GEMINI_API_KEY)
MODEL := $(if $(HOSTED),test,local)

.PHONY: demo test test-slow test-latest lint notebook cluster bench
.PRECIOUS: $(VENV)/.%

# The README's graph. The notebook extra draws its report.
demo: $(VENV)/.$(MODEL) $(VENV)/.notebook
	$(BIN)/wayline run examples/late_order.py:build --input '{"order": "A7"}' --report demo.html
	@echo "Open the report in a browser: file://$(CURDIR)/demo.html"

# Many tests start a process, and without cached bytecode each would compile Wayline again.
test: $(VENV)/.test
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 2 --dist worksteal

test-slow: $(VENV)/.test
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 2 -m 'slow and not outside'

# The tests on the newest release of every dependency, past our upper bounds too. CI does not run this.
LATEST := .venv-latest
test-latest:
	$(PYTHON) -m venv --clear $(LATEST)
	$(LATEST)/bin/python -c '$(UNCAPPED)' > $(LATEST)/requirements.txt
	$(LATEST)/bin/python -m pip install --quiet --requirement $(LATEST)/requirements.txt
	$(LATEST)/bin/python -m pip install --quiet --no-deps --editable .
	$(LATEST)/bin/pytest -q $(or $(TESTS),-n 2)

# Prints the requirements of the package and of the extras that the tests use, without their upper bounds.
UNCAPPED := import re, tomllib; \
	project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	names = "test", "anthropic", "google", "ollama", "mcp", "notebook", "serve", "cluster"; \
	extras = [project["optional-dependencies"][name] for name in names]; \
	lines = sum(extras, project["dependencies"]); \
	print(*(re.sub(",<.*", "", line) for line in lines if not line.startswith("wayline")), sep="\n")

notebook: $(VENV)/.jupyter $(VENV)/.$(MODEL)
	$(BIN)/jupyter lab notebooks

# DATA is the folder of the public data sets. The peers get environments of their own, in .peers.
DATA ?= data
bench: $(VENV)/.local
	$(BIN)/python -m benchmarks.peers.overhead --data $(DATA)
	$(BIN)/python -m benchmarks.peers.accuracy

cluster: $(VENV)/.cluster $(VENV)/.$(MODEL)
	$(BIN)/python -m benchmarks.cluster examples/sales.py:build

lint: $(VENV)/.test $(VENV)/.cluster $(VENV)/.local $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Wayline needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra that has been installed.
$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@
