PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(sort $(wildcard api/*.py models/*.py inference/*.py))

.PHONY: demo test lint notebooks picture install FORCE

demo: install
	$(BIN)/latentia demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p latentia

notebooks: install
	$(BIN)/jupyter execute --inplace notebooks/*.ipynb

picture: install
	$(BIN)/python docs/picture.py

install: .venv/installed

# The strict editable install links each file, so it is redone whenever the list of files changes.
.venv/installed: pyproject.toml constraints.txt .venv/sources
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]' --config-settings editable_mode=strict
	touch $@

.venv/sources: FORCE | $(BIN)/pip
	@test -d build && echo '$(SOURCES)' | cmp -s - $@ || echo '$(SOURCES)' > $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
