#!/usr/bin/env bash
# run.sh SECONDS [TARGET...] builds the fuzzers with clang, under ASan and UBSan, and runs each for
# that long. Corpora, logs and any input that fails are left in build-fuzz/fuzz/.
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=${1:?usage: run.sh SECONDS [messages|selection|config|expression|formats|json|tensor_file|recording|decompress ...]}
shift
(($#)) || set -- messages selection config expression formats json tensor_file recording decompress
build=$(dirname "$PWD")/build-fuzz

cmake -S .. -B "$build" -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DMESHCAST_TESTS=ON \
    -DMESHCAST_CUDA=OFF -DMESHCAST_SANITIZE=fuzzer-no-link,address,undefined >/dev/null
cmake --build "$build" -j "$(nproc)" --target "${@/#/fuzz_}" "${@/#/test_fuzz_}"

for target; do
    out=$build/fuzz/$target
    mkdir -p "$out"
    "$build/test_fuzz_$target" --write "$out" >/dev/null
    if ! CMOCKA_TEST_ABORT=1 "$build/fuzz_$target" "$out" -max_total_time="$seconds" -max_len=4096 \
        -len_control=10 -timeout=20 -artifact_prefix="$out-" >"$out.log" 2>&1; then
        grep -v '^#[0-9]' "$out.log" | tail -60
        exit 1
    fi
    echo "$target: $(grep DONE "$out.log")"
done
