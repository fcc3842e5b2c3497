#!/usr/bin/env bash
# Runs the threaded tests under ThreadSanitizer, in build-tsan/. Any report, from any process, fails
# it. PYTHON names an interpreter that has tests/requirements.txt.
set -euo pipefail
cd "$(dirname "$0")/../.."
build=$PWD/build-tsan
python=${PYTHON:-.venv/bin/python}
jobs=${TEST_JOBS:-4}
mkdir -p "$build"

cc -O2 -g -fPIC -D_GNU_SOURCE -c tests/tsan/handoffs.c -o "$build/handoffs.o"
cmake -S . -B "$build" -DMESHCAST_TESTS=ON -DMESHCAST_CUDA=OFF -DMESHCAST_SANITIZE=thread \
    -DCMAKE_EXE_LINKER_FLAGS="-fsanitize=thread $build/handoffs.o -lzmq" >/dev/null
cmake --build "$build" -j "$(nproc)" --target meshcast gain dark_frame mock_model probe \
    test_client test_embed test_cpu_{elementwise,linear,memory,quantize}

cc -O1 -g -fsanitize=thread -D_GNU_SOURCE -I. -Iinclude tests/tsan/planted.c "$build/handoffs.o" \
    "$build"/transport/libmc_transport.a "$build"/codec/libmc_codec.a -lzmq -o "$build/planted"
"$build/planted" ordered
for mode in late unrelated buffer; do
    [[ $("$build/planted" $mode 2>&1) == *"data race"* ]] || { echo "missed: $mode"; exit 1; }
done
echo "the three planted races are seen"

rm -f "$build"/report.*
export TSAN_OPTIONS="log_path=$build/report" MESHCAST=$build/meshcast
status=0
ctest --test-dir "$build" -j "$jobs" --output-on-failure -R '^(client$|embed|cpu_(elem|lin|mem|quant))' || status=1
# The test of 100,000 messages bounds the broker's memory, which the sanitizer multiplies.
wanted='not shim and not gpu and not 100_000'
"$python" -m pytest -q -n "$jobs" -k "$wanted" \
    tests/e2e/*/test_{protocol,lifecycle,collectives,pipelines,plugins}.py || status=1
"$python" -m pytest -q tests/e2e/running/test_boards.py -k "gives_the_bytes" || status=1
# A thread has no process of its own to kill, and `launch` moves the lines that `check` names.
PYTHONPATH=tests/e2e:tests/tsan "$python" -m pytest -q -n "$jobs" -p thread_workers \
    -k "$wanted and not (kill or restart or lost or check_refuses)" \
    tests/e2e/*/test_{protocol,collectives,pipelines}.py || status=1

if compgen -G "$build/report.*" >/dev/null; then
    grep -h SUMMARY "$build"/report.* | sort | uniq -c
    echo "the reports are in $build/report.*"
    status=1
fi
exit $status
