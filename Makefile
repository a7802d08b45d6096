# Each target sets up the virtual environment that it needs. ARGS go to its main command.

PYTHON ?= python3
ARGS ?=
# With STRICT=1, a skip that tests/skips.py does not expect is a failure.
TEST_OPTIONS = --timeout=300 $(if $(STRICT),--strict-skips)

.PHONY: demo test bench gpu-check lint types
.PHONY: test-colossalai test-cuda-libraries test-docker test-frameworks test-packaging test-slow

MERLIN_LITE_DATA ?= ../shared/data
MOVIELENS ?= $(firstword $(wildcard ml-latest-small $(MERLIN_LITE_DATA)/movielens))

# The example, on one rank per GPU, or else on two CPU ranks. Without MovieLens, it generates data.
demo: export GLOO_SOCKET_IFNAME ?= $(if $(filter Darwin,$(shell uname)),lo0,lo)
demo: RANKS = $$(.venv-demo/bin/python -c 'import torch; print(torch.cuda.device_count() or 2)')
demo: .venv-demo/ready
	.venv-demo/bin/torchrun --nproc-per-node=$(RANKS) \
		--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1 \
		examples/train.py $(if $(MOVIELENS),--movielens="$(MOVIELENS)") $(ARGS)

PYTEST = .venv-test/bin/pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile $(TEST_OPTIONS)

test: .venv-test/ready
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: .venv-test/ready
	$(PYTEST) -m slow $(ARGS)

bench: .venv-bench/replay
	.venv-bench/bin/python -m benchmarks $(ARGS)

lint: .venv-check/ready
	.venv-check/bin/ruff check .
	.venv-check/bin/ruff format --check .
	.venv-check/bin/lint-imports --no-cache

# Without the imports, mypy would ignore missing libraries and pytest would skip their tests.
types test-cuda-libraries: REQUIRE_CUDA_LIBRARIES = -c 'import cudf, cupy, pylibcudf, rmm'

types: .venv-check/ready
	.venv-check/bin/python $(REQUIRE_CUDA_LIBRARIES)
	.venv-check/bin/mypy $(ARGS)

test-cuda-libraries: .venv-check/ready
	.venv-check/bin/python $(REQUIRE_CUDA_LIBRARIES)
	.venv-check/bin/pytest tests/cuda tests/cli -m cuda_libraries $(TEST_OPTIONS) $(ARGS)

# DeepSpeed compiles an extension on its first run, which needs a C++ compiler.
test-frameworks: .venv-frameworks/torchrec
	.venv-frameworks/bin/pytest tests/frameworks --numprocesses=2 --dist=loadfile $(TEST_OPTIONS) $(ARGS)

test-colossalai: .venv-colossalai/ready
	.venv-colossalai/bin/pytest tests/colossalai $(TEST_OPTIONS) $(ARGS)

test-packaging:
	PYTHON=$(PYTHON) .ci/check-packaging

test-docker:
	PYTHON=$(PYTHON) .ci/check-docker

# In the caller's own environment: it installs nothing, and needs no network.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(ARGS)

# .venv-NAME holds the package, the dependency group NAME and, given a GPU, the CUDA extra.
# torch goes in first: it decides the extra, and a joint install may choose another build of it.
INSTALL = $(@D)/bin/python -m pip install --quiet --constraint constraints.txt
EXTRA = $$($(@D)/bin/python -W ignore -c 'import torch; cuda = torch.version.cuda; \
	print("[cudf-cu%s]" % cuda.split(".")[0] if cuda and torch.cuda.device_count() else "")')

.venv-check/ready: EXTRA = [cudf-cu13]

.venv-%/ready: pyproject.toml constraints.txt
	@echo "Setting up $(@D), which takes a few minutes the first time."
	@$(PYTHON) -m venv --clear $(@D)
	@$(INSTALL) 'pip>=25.1'
	@$(INSTALL) torch
	@extra="$(EXTRA)" && $(INSTALL) --editable ".$$extra" --group $*
	@touch $@

.venv-frameworks/torchrec: .venv-frameworks/ready
	@$(INSTALL) --no-deps --group torchrec
	@touch $@

.venv-bench/replay: .venv-bench/ready
	@$(INSTALL) --group replay-imports
	@$(INSTALL) --no-deps --group replay
	@touch $@

# ColossalAI needs an older torch. PyPI's build of it brings gigabytes of CUDA; conda-forge's does not.
.venv-colossalai/ready: pyproject.toml
	@echo "Setting up $(@D), which takes a few minutes the first time."
	@rm -rf $(@D)
	@micromamba create --quiet --yes --prefix ./$(@D) --override-channels --channel conda-forge \
		python=3.11 'pip>=25.1' 'pytorch=2.5.1=cpu_generic*'
	@$(@D)/bin/python -m pip install --quiet --editable . --group colossalai
	@touch $@
