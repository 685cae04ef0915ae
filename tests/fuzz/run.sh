#!/usr/bin/env bash
# tests/fuzz/run.sh [SECONDS]: fuzzes each reader of files and requests for that long (default 5),
# from seed $FUZZ_SEED (default 1). The seeds come from what tests/run.sh installs and builds, or
# from $PYTHON and $CONVD_TEST_BINARY. An input that fails is left in build-fuzz/NAME/.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "$0")/../../deploy/common.sh"
cd "$root"
seconds=${1:-5} seed=${FUZZ_SEED:-1} python=${PYTHON:-.venv/bin/python}
readers=(onnx layer_list safetensors npy sample infer_body infer_message)

install_build_tools
install_packages check clang-14 libclang-rt-14-dev
cmake -S . -B build-fuzz -DCMAKE_C_COMPILER=clang-14 -DCONVD_CUDA=OFF -DCONVD_TESTS=ON \
    -DCONVD_SANITIZE=address,undefined,fuzzer-no-link >/dev/null
cmake --build build-fuzz --parallel "$(nproc)" --target fuzzers >/dev/null

for reader in "${readers[@]}"; do
    rm -rf "build-fuzz/$reader"
    mkdir -p "build-fuzz/$reader/corpus"
    cp config/digits/{digits.json,digits.safetensors,labels.txt} "build-fuzz/$reader"
done
PYTHONPATH=tests/e2e "$python" tests/fuzz/onnx_seeds.py build-fuzz/onnx/corpus "$seed" $((seconds * 10))
"$python" -c 'import numpy; numpy.save("build-fuzz/npy/corpus/seed", numpy.ones((2, 3), ">f4").T)'
PYTHONPATH=tests/e2e "$python" tests/fuzz/sample_seeds.py build-fuzz/sample/corpus
cp tests/fuzz/infer_body_seeds/* build-fuzz/infer_body/corpus
PYTHONPATH=tests/e2e "$python" tests/fuzz/infer_message_seeds.py build-fuzz/infer_message/corpus
cp config/*.json config/digits/digits.json build-fuzz/layer_list/corpus
for graph in build-fuzz/onnx/corpus/{log_softmax,many_parts_joined,arg_extremes_with_ties}.onnx; do
    "${CONVD_TEST_BINARY:-build-test/convd}" convert "$graph" \
        "build-fuzz/layer_list/corpus/$(basename "$graph").json"
done
mv build-fuzz/layer_list/corpus/*.safetensors build-fuzz/layer_list
cp config/digits/digits.safetensors build-fuzz/safetensors/corpus

# Large allocations fail, which keeps runs short and tries the paths that handle such failures.
export ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=32
for reader in "${readers[@]}"; do
    cd "$root/build-fuzz/$reader"
    "../${reader}_fuzzer" corpus -seed="$seed" -max_total_time="$seconds" -timeout=60 \
        -malloc_limit_mb=1000000 -close_fd_mask=2 2>log || { tail -n 60 log >&2 && exit 1; }
    echo "$reader: $(tail -n 1 log)"
done
