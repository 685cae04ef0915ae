#!/usr/bin/env bash
# tests/rollout.sh [PYTEST_OPTION...]: installs what is missing and runs the tests that are too heavy
# for tests/run.sh: the status page in Chromium, a rollout behind HAProxy, the Kubernetes manifests
# on a control plane, and (as root) the README and the .deb in a bare Debian 12, and the images.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "$0")/../deploy/common.sh"
cd "$root"

tools=$root/build-test/tools
install_build_tools
install_packages check python3-venv buildah chromium debootstrap git openssl procps systemd
PATH=$PATH:/usr/sbin:$tools/usr/bin:$tools/usr/sbin
# These are unpacked beside their libraries, since installing them would start their servers.
for server in haproxy prometheus; do
    command -v $server >/dev/null && continue
    mapfile -t libraries < <(apt-cache depends $server | awk '/ Depends: lib/ && !/libjs/ {print $2}')
    install_packages "${libraries[@]}"
    mkdir -p "$tools"
    (cd "$tools" && apt-get download -qq $server && dpkg-deb --extract ./*.deb . && rm ./*.deb)
done
# Debian has no Kubernetes API server. Without micromamba, the tests look for one on the PATH.
kubernetes=$root/build-test/kubernetes
if [[ ! -x $kubernetes/bin/kube-apiserver ]] && command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$kubernetes" --override-channels \
        --channel conda-forge etcd kubernetes-client kubernetes-server
fi
PATH=$kubernetes/bin:$PATH
venv=build-test/rollout-venv
[[ -x $venv/bin/pip ]] || python3 -m venv $venv
$venv/bin/pip install --quiet -r tests/requirements.txt -r tests/rollout-requirements.txt

build build-test -DCONVD_TESTS=ON -DCONVD_CUDA_CARDS=all # as in the images, whose size is tested
CONVD_TEST_BINARY=$root/build-test/convd $venv/bin/python -m pytest -q -rsP --rollout -m rollout "$@"
