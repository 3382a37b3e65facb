PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
IS_WANTED := -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))'

.PHONY: demo test pytest gpu-check lint docs lock install-check pacs-check python

demo: .venv/.installed
	$(BIN)/monai-ppe demo

test: lint docs pytest

pytest: .venv/.installed
	$(BIN)/python -m compileall -q monai_ppe
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

gpu-check: .venv/.installed
	$(BIN)/python -m benchmarks.speed.gpu_check

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# Take the newest versions that pyproject.toml allows, for every platform.
lock: .venv/.installed
	$(BIN)/uv pip compile pyproject.toml --quiet --upgrade --all-extras --universal --no-annotate \
		--python-version $(PYTHON_VERSION) --custom-compile-command "make lock" --output-file requirements.lock

install-check: python
	PYTHON=$(PYTHON) bash .ci/install-check

pacs-check: .venv/.installed
	@$(BIN)/python tests/orthanc.py
	bash .ci/loopback-only $(BIN)/pytest -q tests/end_to_end/pacs_check.py

python:
	@$(PYTHON) $(IS_WANTED) 2>/dev/null || { \
		echo "monai_ppe needs Python $(PYTHON_VERSION), and '$(PYTHON)' is missing or is another version."; \
		echo "Get it from https://www.python.org/downloads/ or with 'uv python install $(PYTHON_VERSION)',"; \
		echo "or say where it is: make PYTHON=/path/to/python$(PYTHON_VERSION)"; exit 1; }

.venv/.installed: pyproject.toml requirements.lock .python-version
	@$(BIN)/python $(IS_WANTED) 2>/dev/null || { $(MAKE) --no-print-directory python && $(PYTHON) -m venv --clear .venv; }
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements.lock --editable .
	touch $@
