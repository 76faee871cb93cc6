PYTHON ?= python3
VENV ?= .venv
CUDA ?= cuda12
FAULTS ?= 200
SEED ?= 0
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
BYTECODE ?= --compile-bytecode
UV_INSTALL := $(BIN)/uv pip install --quiet --system-certs $(BYTECODE)
INSTALL := $(UV_INSTALL) --python $(BIN)/python -c constraints.txt
WHEELS := $(abspath $(VENV))/rapids-wheels
NVRTC := $(abspath $(VENV))/nvrtc
CHRONOS := $(abspath $(VENV))/chronos
LOWEST := .venv-lowest
LATEST := .venv-latest
GPU_VENV ?= .venv-$(CUDA)
GPU_BIN := $(abspath $(GPU_VENV))/bin

export PATH := $(BIN):$(PATH):$(abspath build/kubernetes/bin)
export DO_NOT_TRACK := 1
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: compiled install demo ui test test-quick test-long test-gpu hooks lint bench bench-gpu soak soak-cuda rapids-wheels nvrtc
.PHONY: bench-tabular bench-boost bench-boost-gpu images test-lowest test-latest collected fixtures chronos

install: $(VENV)/installed

demo: $(VENV)/installed
	$(BIN)/woodlot run deployments/iris.yaml

ui: $(VENV)/installed
	@$(BIN)/woodlot ui $(if $(PORT),--port $(PORT))

# Once, rather than in each of the tests' many processes.
compiled: $(VENV)/installed-test
	@$(BIN)/python -m compileall -q woodlot
	@$(BIN)/python -m tests.compile_kernels

# Apart from `compiled`, so that `make -j 2` runs the two concurrently.
fixtures: $(VENV)/installed-test
	@$(BIN)/python -m tests.prefect_database
	@$(BIN)/python -m tests.emulator.compile_programs

# Caches the bytecode of the tests and their imports, which both test processes would compile.
# `make test` reports any error of collection.
collected: $(VENV)/installed-test
	@$(BIN)/pytest --collect-only >/dev/null || true

test: compiled fixtures
	WOODLOT_RAPIDS_WHEELS=$(WHEELS) WOODLOT_NVRTC=$(NVRTC) WOODLOT_CHRONOS=$(CHRONOS) \
		$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-long: compiled fixtures
	WOODLOT_RAPIDS_WHEELS=$(WHEELS) WOODLOT_NVRTC=$(NVRTC) WOODLOT_CHRONOS=$(CHRONOS) \
		$(BIN)/pytest -n 2 --dist loadfile -m "long and not gpu" $(ARGS)

test-quick: compiled
	$(BIN)/pytest -q -n 2 -m "not gpu and not slow" $(ARGS)

# The quick tests, and those of the models, serving and the clouds, on the lowest versions admitted.
test-lowest: $(BIN)/uv
	uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	uv pip compile --quiet --system-certs --python $(LOWEST) --resolution lowest-direct pyproject.toml \
		$(addprefix --extra ,arff forecast gateway kubernetes mlflow onnx s3 serve slurm ubjson vertex yarn) \
		$(addprefix --extra ,delta iceberg notebook postgresql readstat sqlite) \
		--output-file $(LOWEST)/lowest.txt
	uv pip install --quiet --system-certs --python $(LOWEST) -r $(LOWEST)/lowest.txt -e ".[test]"
	$(LOWEST)/bin/pytest -q -m "not gpu and not slow" $(ARGS)
	$(LOWEST)/bin/pytest -q tests/forest tests/linear tests/serve tests/cloud tests/store/test_contract.py

# The newest versions admitted, on $(PYTHON). dask-cuda would hold Dask back, so it is not installed.
# CI is unset so that the tests of the libraries that are missing there are skipped.
test-latest: $(BIN)/uv $(NVRTC)
	uv venv --quiet --clear --seed --system-certs --python $(PYTHON) $(LATEST)
	echo dask-cuda > $(LATEST)/excluded.txt
	$(UV_INSTALL) --python $(LATEST) --excludes $(LATEST)/excluded.txt -e ".[test]"
	CI= PATH=$(abspath $(LATEST))/bin:$$PATH WOODLOT_NVRTC=$(NVRTC) \
		$(LATEST)/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

images:
	deployments/images/check.sh

hooks: $(VENV)/installed-test
	$(INSTALL) pre-commit
	$(BIN)/pre-commit install

# In an environment of its own: the other tests must not find the real CuPy.
test-gpu: $(GPU_VENV)/installed
	$(GPU_BIN)/pytest -m gpu -n 4 $(ARGS)

soak: $(VENV)/installed-test
	WOODLOT_SOAK_FAULTS=$(FAULTS) WOODLOT_SOAK_SEED=$(SEED) \
		$(BIN)/pytest -q -s --timeout 0 tests/soak $(ARGS)

soak-cuda: $(VENV)/installed-test $(NVRTC)
	WOODLOT_CUDA_CASES=1000 WOODLOT_NVRTC=$(NVRTC) \
		$(BIN)/pytest -n 2 -k "random_tables or nvrtc" tests/trees tests/boost $(ARGS)

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.forest $(ARGS)

bench-boost: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.boost $(ARGS)

bench-tabular: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.tabular $(ARGS)

bench-gpu: $(GPU_VENV)/installed
	$(GPU_BIN)/python -m benchmarks.gpu $(ARGS)

bench-boost-gpu: $(GPU_VENV)/installed
	$(GPU_BIN)/python -m benchmarks.boost.gpu $(ARGS)

# NVIDIA's compiler, with which the tests compile the kernels for every GPU.
nvrtc: $(NVRTC)

$(NVRTC): | $(BIN)/uv
	$(UV_INSTALL) --python $(BIN)/python --no-deps --target $@ "nvidia-cuda-nvrtc==13.0.*"

# Apart from the environment, where `auto` would use it in every test. PyTorch comes without CUDA's
# libraries, so pip must find its CPU build, as with PIP_FIND_LINKS or PIP_EXTRA_INDEX_URL.
# httpcore2 2.19 overflows on a very large HF_HUB_ETAG_TIMEOUT. The tests reach no network, so the
# smallest model is downloaded here.
chronos: $(CHRONOS)

$(CHRONOS): | $(BIN)/uv
	rm -rf $@.partial
	$(PIP) install --no-deps --no-compile --target $@.partial torch==2.13.0
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python --no-deps --target $@.partial \
		accelerate==1.16.0 chronos-forecasting==3.0.0 einops==0.8.2 httpcore2==2.9.1 httpx2==2.9.1 \
		huggingface-hub==2.10.0 mpmath==1.3.0 networkx==3.6.1 regex==2027.1.8 safetensors==0.8.0 \
		sympy==1.14.0 tokenizers==0.23.3 transformers==5.27.1 truststore==0.10.5
	PYTHONPATH=$@.partial $(BIN)/python -c "import huggingface_hub as hub; \
		hub.snapshot_download('amazon/chronos-bolt-tiny', cache_dir='$@.partial/hub')"
	mv $@.partial $@

# The benchmarks need XGBoost's CUDA build, in place of the test extra's.
$(GPU_VENV)/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(PYTHON) -m venv $(GPU_VENV)
	$(UV_INSTALL) --python $(GPU_BIN)/python -c constraints.txt -e ".[$(CUDA),test]"
	$(BIN)/uv pip uninstall --quiet --python $(GPU_BIN)/python xgboost-cpu xgboost
	$(UV_INSTALL) --python $(GPU_BIN)/python -c constraints.txt xgboost
	@touch $@

# Read, never installed: the tests hold our calls against the signatures in them.
rapids-wheels: $(BIN)/python
	$(PIP) download --no-deps --dest $(WHEELS) \
		$(foreach name,cuml-cu12 cudf-cu12 nvforest-cu12,"$(name)==26.10.*") \
		cupy-cuda12x==14.3.0

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# uv installs minutes sooner than pip.
$(BIN)/uv: | $(BIN)/python
	$(PIP) install -c constraints.txt uv

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e .
	@touch $@

$(VENV)/installed-%: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e ".[$*]"
	@touch $@ $(VENV)/installed
