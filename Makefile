# Each target makes the environment that it needs. TORCH picks the torch that the tests run with.
# On Linux, PyPI's torch is the CUDA build, which the null device needs.
PYTHON ?= python3
TORCH ?= torch==2.14.1

.PHONY: demo test lint-page test-gpu test-engines test-lowest test-nsight samples traces bench tools

demo: .venv-demo/ready
	@.venv-demo/bin/graphlabel summarize samples/decode_step.json.gz

test: .venv/ready tools lint-page
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/pytest -n auto --maxprocesses 4 --dist loadfile --ignore tests/nsight $(PYTEST_ARGS)

# The script of the HTML report. `npx biome check --write` formats it.
lint-page: node_modules/ready
	node_modules/.bin/tsc
	node_modules/.bin/biome ci --error-on-warnings

# All that a GPU can tell us, the most telling first. GPU_PYTHON names a Python that already has what the tests need.
GPU_PYTHON ?= .venv/bin/python
test-gpu: $(if $(filter .venv/bin/python,$(GPU_PYTHON)),.venv/ready)
	@mkdir -p build
	$(GPU_PYTHON) -m tests.gpu build/graphlabel-gpu.tar.gz $(PYTEST_ARGS)

# Real vLLM and SGLang on the null device. Not part of CI. VLLM_ENV and SGLANG_ENV name environments to reuse.
VLLM_ENV ?= .venv-vllm
SGLANG_ENV ?= .venv-sglang
test-engines: .venv/ready $(VLLM_ENV)/bin/vllm $(SGLANG_ENV)/bin/sglang
	VLLM_ENV=$(VLLM_ENV) SGLANG_ENV=$(SGLANG_ENV) .venv/bin/pytest tests/engines $(PYTEST_ARGS)

# With Python 3.10 and the lowest version of each dependency that pyproject.toml allows. Not part of CI.
LOWEST_PYTHON ?= python3.10
# These use the perfetto package, which needs a newer protobuf than we do.
NOT_WITH_THE_LOWEST = tests/annotate/test_protobuf.py tests/read/test_pftrace.py tests/nsight
# Their answers are those of a newer torch, which refuses other things during a capture.
NOT_WITH_THE_LOWEST += tests/check tests/gpu/test_check.py tests/docs/test_tutorial.py
test-lowest: .venv-lowest/ready tools
	.venv-lowest/bin/pytest -n auto --maxprocesses 4 --dist loadfile $(NOT_WITH_THE_LOWEST:%=--ignore %) $(PYTEST_ARGS)

# With the real Nsight Systems, whose `nsys` must be on PATH. Not part of CI.
test-nsight: .venv/ready
	.venv/bin/pytest tests/nsight $(PYTEST_ARGS)

# Records the two sample traces again, on the null device.
samples: .venv/ready
	.venv/bin/python -m tests.null_device.make_samples

# Fetches the public traces that tests read, into the folder `shared` beside the checkout.
traces: .venv/ready
	.venv/bin/python -m tests.public_traces

# The package is measured as users get it: installed, without torch. The peers have an environment of their own.
bench: .venv/ready .venv-peers/ready
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet '.[pandas]'
	.venv/bin/python -m tests.benchmarks.run --ours .venv-bench --peers .venv-peers $(BENCH_ARGS)

tools:
	@bash tests/install-tools.sh

# Neither tool has a dependency that it does not pin itself, so there is no lock file.
node_modules/ready: package.json | tools
	npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts
	@touch $@

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable .
	@touch $@

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet '$(TORCH)' --editable '.[test]'
	@touch $@

# Each `name>=version` before the test tools becomes `name==version`. transformers 5 needs a newer torch.
.venv-lowest/ready: pyproject.toml
	$(LOWEST_PYTHON) -m venv .venv-lowest
	sed -nE '/^dependencies/,/^test/ s/.*"([a-z-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/lowest.txt 'transformers<5' --editable '.[torch,test]'
	@touch $@

.venv-vllm/bin/vllm:
	$(PYTHON) -m venv .venv-vllm
	.venv-vllm/bin/pip install --quiet vllm==0.36.0 --editable .

.venv-sglang/bin/sglang:
	$(PYTHON) -m venv .venv-sglang
	.venv-sglang/bin/pip install --quiet sglang==0.5.23 --editable .

.venv-peers/ready:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet HolisticTraceAnalysis==0.5.0 'pandas<3'
	@touch $@
