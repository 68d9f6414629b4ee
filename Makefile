PYTHON ?= python3
BIN := .venv/bin
DEMO := docs/examples/reviews
LIMITS := --max-drop accuracy=1% --batch 32 --threads 1

.PHONY: demo test lint benchmark

demo: .venv/with-nothing
	@echo "== A small transformer that sorts restaurant reviews. Make it faster, and lose at most a point of accuracy:"
	$(BIN)/onnxlens optimize $(DEMO)/model.onnx --inputs $(DEMO)/samples.tsv --test-inputs $(DEMO)/test.tsv \
	    $(LIMITS) --seconds 30 -o fast.onnx --report report.html
	@echo; echo "== Check the saved file, as a CI job would:"
	$(BIN)/onnxlens check fast.onnx --baseline $(DEMO)/model.onnx --inputs $(DEMO)/test.tsv $(LIMITS)
	@echo; echo "== Open report.html to see each candidate's speed and accuracy."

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
