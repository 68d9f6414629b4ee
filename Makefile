PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/with-nothing
	$(BIN)/onnxlens report docs/examples/sample.onnx
	$(BIN)/onnxlens report docs/examples/sample.onnx -o report.html

test: .venv/with-test
	$(BIN)/pytest -n auto

lint: .venv/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

benchmark: .venv/with-benchmark
	$(BIN)/python benchmarks/run.py $(ARGS)

.venv/with-nothing: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/with-%: .venv/with-nothing
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
