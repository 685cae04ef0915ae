# shellcheck shell=bash
# Shared by deploy/quickstart.sh, tests/run.sh and .ci/run, which source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
weights_dir=${XDG_CACHE_HOME:-$HOME/.cache}/convd/models

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# install_packages NAME...: installs those of the Debian or Ubuntu packages that are missing.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu, so these are taken to be installed: $*" >&2
        return
    fi
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_build_tools() {
    install_packages build-essential cmake pkg-config curl ca-certificates file \
        libcjson-dev libmicrohttpd-dev libsqlite3-dev libuv1-dev zlib1g-dev \
        libprotobuf-c-dev protobuf-c-compiler libjpeg-dev libpng-dev \
        libnghttp2-dev libgnutls28-dev
}

# build FOLDER [CMAKE_OPTION...]
build() {
    cmake -S "$root" -B "$1" "${@:2}" >&2
    cmake --build "$1" --parallel "$(nproc)" >&2
}

# download REPOSITORY FILE TARGET: one file from Hugging Face, unless the target is already there.
download() {
    [[ -s $3 ]] && return
    echo "Downloading $2 of $1 to $3" >&2
    mkdir -p "$(dirname "$3")"
    curl --fail --silent --show-error --location --retry 3 --output "$3.part" \
        "${HF_ENDPOINT:-https://huggingface.co}/$1/resolve/main/$2" && mv "$3.part" "$3"
}

# download_weights resnet18|resnet50
download_weights() {
    download "timm/$1.a1_in1k" model.safetensors "$weights_dir/$1.safetensors"
}
