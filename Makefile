PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test demo-bundle

demo: .venv/.runtime
	$(BIN)/edge demo $(if $(PARTS),--parts $(PARTS))

test: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

# Draws the simulator's parts and trains the committed bundle on them.
demo-bundle: .venv/.dev
	rm -rf build/demo
	$(BIN)/python -m edge.demo.simulator build/demo/parts
	$(BIN)/edge-train classifier build/demo/parts -o build/demo/demo.bundle --steps 2000 --seed 0
	rm -rf edge/demo/demo.bundle
	cp -r build/demo/demo.bundle edge/demo/

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	touch $@ .venv/.runtime
