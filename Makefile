PYTHON ?= python3
BIN := .venv/bin
SAMPLE := docs/examples/sample.onnx
SAMPLES := --inputs docs/examples/samples.py

.PHONY: demo test lint benchmark

demo: .venv/with-nothing
	$(BIN)/onnxlens lint $(SAMPLE)
	$(BIN)/onnxlens cost $(SAMPLE) --shape image=1,3,224,224 --by module
	$(BIN)/onnxlens optimize $(SAMPLE) $(SAMPLES) --seconds 30 -o fast.onnx
	$(BIN)/onnxlens check fast.onnx --baseline $(SAMPLE) $(SAMPLES) --min cosine=0.98 --max model_bytes=200KB
	$(BIN)/onnxlens report $(SAMPLE) -o report.html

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
