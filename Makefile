# The Python that builds .venv: 3.15 or later.
PYTHON ?= python3
BIN := .venv/bin
CHECK_VERSION := import sys; sys.version_info >= (3, 15) or sys.exit("Dragoman needs Python 3.15. Run make with PYTHON=python3.15.")

.PHONY: install run test test-slow gpu flags

# A copy of requirements.txt in .venv records what was installed. pip talks on stderr, as stdout is for results.
install:
	@$(BIN)/python -c '$(CHECK_VERSION)' 2>/dev/null && test -x $(BIN)/pip || \
		{ $(PYTHON) -c '$(CHECK_VERSION)' && $(PYTHON) -m venv --clear .venv; }
	@cmp -s requirements.txt .venv/requirements.txt || \
		{ $(BIN)/python -m pip install -r requirements.txt >&2 && cp requirements.txt .venv/requirements.txt; }
	@mkdir -p .venv/src && ln -sfn ../.. .venv/src/dragoman

run: install
	@$(BIN)/python main.py $(ARGS)

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.venv/src $(BIN)/lint-imports --no-cache --no-logo
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist loadfile

test-slow: install
	$(BIN)/python -m pytest -m slow

# The GPU tests and benchmarks. It installs and downloads nothing. DATA is described in docs/benchmarks.md.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))
GPU_CASES ?= opus-mt:32:dragoman,tuned opus-mt:256:dragoman,tuned opus-mt:1024:dragoman \
	t5-small:32:dragoman,tuned t5-small:256:dragoman,tuned \
	nllb-600m:32:dragoman,dragoman-muon,tuned,dragoman-lora,tuned-lora
gpu:
	@test -d "$(DATA)/news" || { echo "Give DATA=DIRECTORY, with news/ and multi30k/ in it." >&2; exit 2; }
	@$(GPU_PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device.")'
	OMP_NUM_THREADS=1 $(GPU_PYTHON) -m pytest -q -n 8 tests/training_func/cuda tests/training_func/models/test_packed.py
	$(GPU_PYTHON) benchmarks/gpu_train.py "$(DATA)/news" $(GPU_CASES)
	$(GPU_PYTHON) benchmarks/gpu_translate.py "$(DATA)/multi30k" --lines 8192

flags: install
	$(BIN)/python -m docs.write_flags
