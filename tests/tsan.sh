#!/usr/bin/env bash
# tests/tsan.sh: the server's concurrent tests under ThreadSanitizer, built in build-tsan/.
# Needs the packages that tests/run.sh installs; $PYTHON names another interpreter that has them.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "$0")/../deploy/common.sh"
cd "$root"

# The build costs more than the tests, and their models are tiny, so nothing is optimised.
cmake -S . -B build-tsan -DCONVD_TESTS=ON -DCONVD_CUDA=OFF -DCONVD_SANITIZE=thread \
    -DCMAKE_BUILD_TYPE=Unoptimised -DCMAKE_C_FLAGS_UNOPTIMISED='-O0 -g1' >/dev/null
cmake --build build-tsan --parallel "$(nproc)" --target convd fake_gpu engine_sharing_test >/dev/null
build-tsan/engine_sharing_test

# Words of the names of the tests in which threads meet.
wanted='test_queue and not too_large or own_answers or under_load and not 200_shutdowns'
wanted+=' or stalled_upload or own_counts or unloads or dead_device_fails or several_gpus'
wanted+=' or slow_upload or metrics_port or nobody_reads or compresses or tensors_travel'
wanted+=' or give_up or test_shared_memory or result_whose_caller or wait_to_be_written'
wanted+=' or so_many_loads or larger_than_the_limit and gzip'
wanted+=' or two_copies or tried_again or abandons or a_pause'
wanted+=' or test_grpc_load and not 200_shutdowns and not limit and not never_reads and not timeout'
wanted+=' or answers_in_order or reach_the_queue or follows_a_stop or same_bits and photographs'
wanted+=' or test_on_demand and not raced and not own or removed_folders or removes_versions'
wanted+=' or test_sharing and not idle or come_and_go or test_sizes_on_demand'
files=(tests/e2e/test_{queue,faults,reload,extensions,life_cycle}.py
    tests/e2e/test_{stalled_clients,backlog,shared_memory,broken_models,stopping,watchdog}.py
    tests/e2e/test_{grpc,grpc_load,transports,cuda_shared_memory,on_demand,repositories,sharing}.py
    tests/e2e/test_{request_sizes,sizes_on_demand}.py)
# A renamed test would otherwise drop out unnoticed.
for word in $wanted; do
    [[ $word =~ ^(and|or|not)$ || ${files[*]} == *$word* ]] || grep -q "$word" "${files[@]}" ||
        { echo "tests/tsan.sh: no test's name has $word in it" >&2 && exit 1; }
done
CONVD_TEST_BINARY=build-tsan/convd TSAN_OPTIONS=atexit_sleep_ms=0 "${PYTHON:-.venv/bin/python}" \
    -m pytest -q "${files[@]}" -k "$wanted"
