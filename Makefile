# Every target makes its own environment in .venv.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-all lint speed

demo: .venv/installed
	@run=runs/demo_$$(date +%Y%m%d-%H%M%S) && set -x && \
	$(BIN)/zoo train r3-init cartpole-swingup --config docs/demo.yaml --out $$run && \
	$(BIN)/zoo eval $$run

test: .venv/installed-test
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m "not slow"

# The cluster tests also need Debian's slurm-wlm, munge and iproute2, and are skipped without them.
test-all: .venv/installed-test .venv/installed-slurm .venv/installed-ray
	$(BIN)/pytest -q -n auto --maxprocesses 8

# mypy does not follow the mapping of agents/ and envs/ into `zoo`, so it checks an installed copy.
lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build && copy=$$(mktemp -d) && trap 'rm -rf $$copy build' EXIT && \
	$(BIN)/pip install -q --no-deps --target $$copy . && \
	(cd $$copy && "$(CURDIR)/$(BIN)/mypy" --config-file "$(CURDIR)/pyproject.toml" -p zoo)

speed: .venv/installed-peers
	$(BIN)/python benchmarks/speed.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	$(BIN)/pip install -q -c constraints.txt --no-deps dm_control
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e ".[$*]"
	touch $@
