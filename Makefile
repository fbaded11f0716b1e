VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/adrank demo

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# An environment of another Python is made anew.
$(BIN)/python$(VERSION):
	@$(PYTHON) -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION)."))' 2>/dev/null || { \
		echo "adrank needs Python $(VERSION), and $(PYTHON) is missing or is another version." >&2; \
		echo "Get it with 'uv python install $(VERSION)' or 'pyenv install $(VERSION)', or from python.org." >&2; \
		echo "If it has another name, run: make PYTHON=/path/to/it" >&2; \
		exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml .python-version | $(BIN)/python$(VERSION)
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml .python-version | $(BIN)/python$(VERSION)
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@
