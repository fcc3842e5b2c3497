# Shortcuts over CMake. Each target installs what it lacks, with apt and into .venv.
BUILD ?= build
CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
# Most end-to-end tests wait more than they compute.
TEST_JOBS ?= 4
PYTHON := .venv/bin/python
TORCH_PYTHON := .venv-torch/bin/python

BUILD_PACKAGES := build-essential cmake pkg-config libzmq3-dev libczmq-dev libmsgpack-dev \
	libyaml-dev libsystemd-dev libjansson-dev uthash-dev libopenblas-dev libgoogle-perftools-dev \
	libmicrohttpd-dev libpng-dev zlib1g-dev liblz4-dev libcbor-dev libkissfft-dev libsqlite3-dev python3-dev
TEST_PACKAGES := libcmocka-dev libnats-dev openmpi-bin mpich locales iproute2
JAVA_PACKAGES := default-jdk-headless libjeromq-java libmsgpack-java
LANGUAGE_PACKAGES := libdata-messagepack-perl libzmq-ffi-perl luajit lua-messagepack php-cli \
	php-msgpack php-zmq libmsgpack-cxx-dev cppzmq-dev golang-go golang-github-ugorji-go-codec-dev \
	golang-github-vmihailenco-msgpack.v5-dev python3-msgpack-numpy python3-zmq
LINT_PACKAGES := clang-format clang-tidy

.PHONY: all demo deb wheel build-tests test test-chaos test-kills test-reloads test-simulation test-compat test-planted test-tsan test-torch \
	test-streams test-languages test-package test-cuda-oracles test-shim-seeds test-nvrtc \
	test-expressions test-browser bench bench-python bench-scheduler bench-streams gpu-bundle lint format clean

all:
	@cmake/install-packages.sh $(BUILD_PACKAGES)
	cmake -S . -B $(BUILD) $(CMAKE_FLAGS)
	cmake --build $(BUILD) -j $(JOBS)

demo: all .venv/ready
	examples/with-mesh.sh $(BUILD)/meshcast config/cpu4.yaml $(PYTHON) examples/client.py

deb: all
	@cmake/install-packages.sh file
	cd $(BUILD) && cpack

# The Linux wheel, with the program and its libraries, and the pure wheel of the client.
wheel: .venv-wheel/ready
	@cmake/install-packages.sh $(BUILD_PACKAGES)
	CMAKE_ARGS="$(CMAKE_FLAGS)" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
		.venv-wheel/bin/python cmake/wheel/build.py $(BUILD)

build-tests:
	@cmake/install-packages.sh $(BUILD_PACKAGES) $(TEST_PACKAGES)
	cmake -S . -B $(BUILD) -DMESHCAST_TESTS=ON $(CMAKE_FLAGS)
	cmake --build $(BUILD) -j $(JOBS)

test: build-tests .venv/ready
	@cmake/install-packages.sh $(JAVA_PACKAGES)
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	MESHCAST=$(BUILD)/meshcast $(PYTHON) -m pytest -q -n $(TEST_JOBS) --dist loadfile tests/e2e

# The chaos test's long form. MESHCAST_REQUESTS and MESHCAST_SEED change it.
test-chaos: all .venv/ready
	MESHCAST=$(BUILD)/meshcast MESHCAST_REQUESTS=$${MESHCAST_REQUESTS:-1000000} \
		$(PYTHON) -m pytest -q -s tests/e2e/broker/test_chaos.py

# Kills the broker while it stores kept requests. MESHCAST_KILLS and MESHCAST_SEED change it.
test-kills: all .venv/ready
	MESHCAST=$(BUILD)/meshcast MESHCAST_KILLS=$${MESHCAST_KILLS:-1000} \
		$(PYTHON) -m pytest -q tests/e2e/running/test_state_dir.py -k no_kill

# Reloads and rolling restarts under load. MESHCAST_RELOADS changes the count.
test-reloads: all .venv/ready
	MESHCAST=$(BUILD)/meshcast MESHCAST_RELOADS=$${MESHCAST_RELOADS:-100} \
		$(PYTHON) -m pytest -q -s tests/e2e/running/test_reload_under_load.py

# The simulation's long form. MESHCAST_REQUESTS and MESHCAST_SEED change it.
test-simulation: build-tests
	MESHCAST_REQUESTS=$${MESHCAST_REQUESTS:-10000000} $(BUILD)/test_broker_simulation
	MESHCAST_REQUESTS=$${MESHCAST_REQUESTS:-2000000} $(BUILD)/test_broker_restart

# 100,000 random expressions against NumPy. MESHCAST_EXPRESSIONS and MESHCAST_SEED change it.
test-expressions: all .venv/ready
	MESHCAST=$(BUILD)/meshcast MESHCAST_EXPRESSIONS=$${MESHCAST_EXPRESSIONS:-100000} \
		$(PYTHON) -m pytest -q -s tests/e2e/actors/test_eval_random.py -k cpu

# Builds each released commit from git history, and runs what was made for it against this build.
test-compat: all .venv/ready
	@cmake/install-packages.sh git libcmocka-dev
	JOBS=$(JOBS) tests/compat/build-releases.sh $(BUILD)/releases
	MESHCAST=$(BUILD)/meshcast $(PYTHON) -m pytest -q -n $(TEST_JOBS) tests/compat

# Clients in Perl, Lua, PHP, Go and C++, with Debian's msgpack libraries.
test-languages: all .venv/ready
	@cmake/install-packages.sh $(LANGUAGE_PACKAGES)
	MESHCAST=$(BUILD)/meshcast $(PYTHON) -m pytest -q tests/languages

# The threaded tests under ThreadSanitizer, in build-tsan/.
test-tsan: .venv/ready
	@cmake/install-packages.sh $(BUILD_PACKAGES) $(TEST_PACKAGES)
	PYTHON=$(PYTHON) TEST_JOBS=$(TEST_JOBS) tests/tsan/run.sh

# Shows that the simulation of the broker core finds bugs.
test-planted:
	@cmake/install-packages.sh $(BUILD_PACKAGES) $(TEST_PACKAGES)
	tests/broker/planted.py

# An old nvcc, CuTe's layouts and cuda_fp8.h, which it installs under the build folder.
test-cuda-oracles: .venv/ready
	@cmake/install-packages.sh $(BUILD_PACKAGES)
	JOBS=$(JOBS) PYTHON=$(PYTHON) tests/cuda/oracles/run.sh $(BUILD)/oracles

# The self-test of `linear` with 100 seeds, on the two kinds of tensor core that keep 13 bits.
test-shim-seeds: build-tests
	MESHCAST_SHIM_SM=89 $(BUILD)/test_cuda_seeds $(BUILD)/libmeshcast_cuda_shim.so 100
	MESHCAST_SHIM_SM=90 $(BUILD)/test_cuda_seeds $(BUILD)/libmeshcast_cuda_shim.so 100

# Every op, conversion and reduction of expressions, for each architecture. NVRTC names the library.
NVRTC ?= $(firstword $(wildcard /usr/local/cuda/lib64/libnvrtc.so) libnvrtc.so.13)
test-nvrtc: build-tests
	for sm in 80 89 90 100 120; do $(BUILD)/test_cuda_nvrtc $(NVRTC) $$sm || exit; done

# Downloads PyTorch and a small model.
test-torch: all .venv-torch/ready
	MESHCAST=$(BUILD)/meshcast $(TORCH_PYTHON) -m pytest -q -s tests/torch

# The examples' pipelines, between real instruments' software.
test-streams: all .venv-streams/ready
	@cmake/install-packages.sh gnuradio
	MESHCAST=$(BUILD)/meshcast .venv-streams/bin/python -m pytest -q tests/streams

# The status page in headless Chromium.
test-browser: all .venv/ready
	@cmake/install-packages.sh chromium
	MESHCAST=$(BUILD)/meshcast $(PYTHON) -m pytest -q tests/browser

# Needs root. Builds and installs the last commit in fresh Debian roots.
test-package:
	@cmake/install-packages.sh debootstrap
	tests/package/run.sh $(BUILD)/roots

BENCH_PYTHON = MESHCAST=$(BUILD)/meshcast PYTHONPATH=$(abspath $(BUILD))/python $(PYTHON)

bench: build-tests .venv/ready .venv-torch/ready
	@cmake/install-packages.sh nats-server libopenmpi-dev
	rm -f $(BUILD)/bench.csv
	$(BUILD)/bench_broker --csv $(BUILD)/bench.csv
	$(BUILD)/bench_kernels --csv $(BUILD)/bench.csv --torch $(TORCH_PYTHON)
	$(TORCH_PYTHON) -m pip install -q dectris-compression hdf5plugin numexpr
	$(BUILD)/bench_decompress --csv $(BUILD)/bench.csv --torch $(TORCH_PYTHON)
	$(BUILD)/bench_expressions --csv $(BUILD)/bench.csv --torch $(TORCH_PYTHON)
	for part in python streams collectives; do \
		$(BENCH_PYTHON) -m tests.bench.$$part.run --csv $(BUILD)/bench.csv || exit; done
	$(BENCH_PYTHON) tests/bench/streams/viewer.py
	$(TORCH_PYTHON) tests/bench/plot.py $(BUILD)/bench.csv >$(BUILD)/performance.svg

# The Python client and a Python actor, against bare pyzmq.
bench-python: all .venv/ready
	$(BENCH_PYTHON) -m tests.bench.python.run

# A pipeline's CPU time for a frame, against a pyzmq and NumPy script.
bench-streams: all .venv/ready
	$(BENCH_PYTHON) -m tests.bench.streams.run

bench-scheduler: build-tests .venv/ready
	$(PYTHON) -m pip install -q -r tests/bench/scheduler/requirements.txt
	MESHCAST=$(BUILD)/meshcast $(PYTHON) tests/bench/scheduler/run.py

gpu-bundle: build-tests .venv/ready
	PATH="$(CURDIR)/.venv/bin:$$PATH" tests/gpu/bundle.sh $(BUILD) $(BUILD)/gpu-bundle

SOURCES = $(shell git ls-files '*.c' '*.h' '*.cu' '*.cuh' '*.cpp')

lint: build-tests .venv/ready
	@cmake/install-packages.sh $(LINT_PACKAGES)
	clang-format --dry-run --Werror $(SOURCES)
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m ruff check .
	$(PYTHON) -m mypy
	run-clang-tidy -quiet -j $(JOBS) -p $(BUILD) '\.(c|cpp)$$' >$(BUILD)/tidy.log 2>&1 || \
		{ grep -v -E '^clang-tidy|warnings? generated' $(BUILD)/tidy.log; exit 1; }

format: .venv/ready
	clang-format -i $(SOURCES)
	$(PYTHON) -m ruff format .

.venv/ready: tests/requirements.txt
.venv-torch/ready: tests/torch/requirements.txt
.venv-wheel/ready: cmake/wheel/requirements.txt
.venv-streams/ready: tests/streams/requirements.txt
.venv/ready .venv-torch/ready .venv-wheel/ready .venv-streams/ready:
	@cmake/install-packages.sh python3-venv
	/usr/bin/python3 -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	touch $@

clean:
	rm -rf $(BUILD)
