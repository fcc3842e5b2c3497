#!/usr/bin/env bash
# Makes one folder that runs every GPU check on a host with nothing but CUDA.
# Usage: bundle.sh BUILD_DIR OUT_DIR, where BUILD_DIR was built with MESHCAST_TESTS=ON.
set -euo pipefail

programs=(meshcast libmeshcast_cuda.so test_cuda_jobs test_cuda_linear test_cuda_hopper test_cuda_memory
    test_cuda_group test_cuda_passes test_cuda_probes bench_cuda libdark_frame.so libgain.so
    libmock_model.so libprobe.so python/meshcast/_runtime.abi3.so)
most_mib=48

# glibc and the compiler's runtime stay the host's, as NVIDIA's libraries are loaded beside them.
hosts_own='/(ld-linux[^/]*|lib(c|m|dl|rt|pthread|resolv|mvec|stdc\+\+|gcc_s|cuda|cudart|cublasLt|nccl))\.so'

fail() {
    echo "bundle.sh: $1" >&2
    exit 1
}

[[ $# == 2 ]] || fail "usage: bundle.sh BUILD_DIR OUT_DIR"
build=$1 out=$2
tests=$(dirname -- "$(dirname -- "$(realpath -- "$0")")")
for program in "${programs[@]}"; do
    [[ -f $build/$program ]] ||
        fail "$build has no $program: build all, with the CUDA Toolkit and -DMESHCAST_TESTS=ON"
done
blas=$(cc -print-file-name=libopenblas.so.0) # loaded at run time, so ldd does not list it
[[ -f $blas ]] || fail "OpenBLAS is not installed, and the CPU reference needs it"
if [[ -f $out/run.sh && -f $out/libmeshcast_cuda.so ]]; then
    rm -rf -- "${out:?}/tests" "$out/python"
elif [[ -e $out && -n $(ls -A -- "$out") ]]; then
    fail "$out is neither empty nor a bundle"
fi

mkdir -p -- "$out/python"
tar -C "$build/python" -ch --exclude __pycache__ --exclude '*.so' meshcast | tar -C "$out/python" -x
ln -sf ../../libmeshcast_cuda.so "$out/python/meshcast/"
for program in "${programs[@]}"; do
    strip -o "$out/$program" -- "$build/$program"
done

# Compressed, as OpenBLAS alone would fill the bundle.
lib=$(mktemp -d)
trap 'rm -rf -- "$lib"' EXIT
cp -L -- "$blas" "$lib/"
ldd -- "$blas" "${programs[@]/#/"$build"/}" | sed -n 's/.* => \(\/.*\) (0x.*/\1/p' | sort -u |
    while read -r library; do
        [[ $library =~ $hosts_own ]] || cp -L -- "$library" "$lib/"
    done

# A GPU host tends to have PyTorch and pytest, but no pyzmq. This wheel suits Python 3.12 and later.
"${PYTHON:-python3}" -m pip install --quiet --disable-pip-version-check --no-compile --no-deps \
    --only-binary :all: --python-version 3.12 --abi abi3 --target "$lib/python" pyzmq ||
    echo "bundle.sh: no pyzmq; the end-to-end tests will need the host's own" >&2
tar -C "$lib" -cz . >"$out/lib.tar.gz"
mkdir -- "$out/tests"
tar -C "$tests" -c --exclude __pycache__ e2e vectors | tar -C "$out/tests" -x
for file in "$out"/tests/e2e/*/test_*.py; do # the others use no GPU, and may need the checkout
    grep -q '[( ]backend[,)]' -- "$file" || rm -- "$file"
done
{
    "$build/meshcast" --version
    git -C "$tests" describe --always --dirty || true
    grep -E '^(MESHCAST_CUDA_ARCHS|CMAKE_CUDA_COMPILER):' -- "$build/CMakeCache.txt"
} >"$out/version.txt"
cp -- "$tests/gpu/run.sh" "$tests/gpu/peers.py" "$out/"

size=$(du -sm -- "$out" | cut -f1)
((size < most_mib)) || fail "$out has $size MiB, and must stay under $most_mib"
echo "$out: $size MiB; copy it to a GPU host and run run.sh"
