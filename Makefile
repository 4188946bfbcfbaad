BIN := .venv/bin
# Export SOURCE verbatim: make would expand a $ in it, and the shell would split it.
override SOURCE := $(value SOURCE)
export SOURCE
# Container images often set this, and every process would then recompile the checkout.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo lint docs test test-cuda test-transcribe test-kills bench encoder lock

setup: .venv/.ready

.venv/.ready: requirements.txt pyproject.toml scripts/setup.sh
	scripts/setup.sh
	touch $@

demo: setup
	@$(BIN)/lipreading demo $${SOURCE:+"$$SOURCE"}

# PyTorch requires a newer setuptools than Petastorm declares, but Petastorm's readers do not import it.
.venv/.torch: .venv/.ready
	$(BIN)/pip install --quiet --no-warn-conflicts torch==2.16.0
	touch $@

# The tests start about 70 JVMs, and a class data archive saves each of them a second.
.venv/spark-classes.jsa: .venv/.ready
	PATH="$(CURDIR)/$(BIN):$$PATH" SPARK_LOCAL_IP=127.0.0.1 SPARK_SUBMIT_OPTS="-XX:ArchiveClassesAtExit=$@ -Xlog:disable" \
		spark-submit --master 'local[1]' --conf spark.ui.enabled=false \
		.venv/lib/*/site-packages/pyspark/examples/src/main/python/pi.py >$@.log 2>&1

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

docs: setup
	$(BIN)/python scripts/generate_reference.py

test: .venv/.torch
	$(MAKE) --jobs 2 lint .venv/spark-classes.jsa
	$(BIN)/pytest --numprocesses auto --dist loadgroup --no-loadscope-reorder

# NVIDIA's wheels take 4 GB, so they get a separate environment. No GPU is needed.
test-cuda:
	scripts/setup.sh .venv/cuda gpu,dev
	.venv/cuda/bin/pytest tests/trainer/runtime/test_cuda.py

# Whisper's dependencies get a separate environment too. The test downloads Whisper's default model.
test-transcribe:
	scripts/setup.sh .venv/transcribe transcribe,dev
	.venv/transcribe/bin/pytest tests/lipreading/stages/test_align.py -k whisper

test-kills: setup
	$(BIN)/python -m benchmarks.fault_injection

bench: setup
	$(BIN)/python -m benchmarks.interfaces "$${LIPREADING_TEST_DATA:?must name the directory of real video}"
	$(BIN)/python -m benchmarks.speed "$$LIPREADING_TEST_DATA/lrw-layout"
	$(BIN)/python -m benchmarks.decoding_cost "$$LIPREADING_TEST_DATA"
	$(BIN)/python -m benchmarks.training "$$LIPREADING_TEST_DATA/lrw-layout"
	$(BIN)/python -m benchmarks.planning
	$(BIN)/python -m benchmarks.engine

encoder: setup
	$(BIN)/python scripts/build_encoder.py "$${GRID:?must name the directory of the GRID corpus}"

# pip resolves two packages itself: PyTorch needs a newer setuptools, and uv picks a backport that rejects this Python.
lock:
	uv pip compile --python-platform linux --python-version 3.14 --extra gpu --extra dev --no-header --no-annotate \
		--no-emit-package setuptools --no-emit-package backports-strenum --no-emit-package pip \
		--quiet --output-file requirements.txt pyproject.toml
