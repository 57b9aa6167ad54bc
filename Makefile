# Each target makes the environment that it needs. TORCH picks the torch that the tests run with.
PYTHON ?= python3
TORCH ?= torch==2.13.0

.PHONY: demo test bench tools

demo: .venv-demo/ready
	@.venv-demo/bin/graphlabel summarize samples/decode_step.json.gz

test: .venv/ready tools
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/pytest -n auto --maxprocesses 4 --dist loadfile $(PYTEST_ARGS)

# The package is measured as users get it: installed, without torch. The peers have an environment of their own.
bench: .venv/ready .venv-peers/ready
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet .
	.venv/bin/python -m tests.benchmarks.run --ours .venv-bench --peers .venv-peers $(BENCH_ARGS)

tools:
	@bash tests/install-tools.sh

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable .
	@touch $@

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet '$(TORCH)' --editable '.[test]'
	@touch $@

.venv-peers/ready:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet HolisticTraceAnalysis==0.5.0 'pandas<3'
	@touch $@
