#!/usr/bin/env bash
# deploy/quickstart.sh [MODEL] [OPTION...]: installs what is missing, builds build/convd and serves.
# MODEL is digits (the default, built in), resnet18 or resnet50 (which are downloaded), or the path
# of a layer list, an ONNX file or a model repository. Options go to `convd serve`.
# CUDA is compiled only for the GPUs that this machine has.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    sed -n '2,5s/^# //p' "$0"
    exit
fi
model=digits
if [[ $# -gt 0 && $1 != -* ]]; then
    model=$1
    shift
fi
if [[ ! $model =~ ^(digits|resnet18|resnet50)$ && ! -e $model && ! -e ${model#*=} ]]; then
    echo "$model is no file, and none of digits, resnet18 and resnet50" >&2
    exit 2
fi

install_build_tools
build "$root/build"

case $model in
digits)
    arguments=("$root/config/digits/digits.json")
    ;;
resnet18 | resnet50)
    download_weights "$model"
    # timm's own configuration has no class names.
    download microsoft/resnet-50 config.json "$weights_dir/imagenet.json"
    arguments=("$root/config/$model.json" --weights "$weights_dir/$model.safetensors"
        --labels "$weights_dir/imagenet.json")
    ;;
*)
    arguments=("$model")
    ;;
esac

# Passes the log on, and says what to try once it reports the address.
suggest_when_ready() {
    trap '' INT TERM # it ends with the log
    local line url
    while IFS= read -r line; do
        printf '%s\n' "$line" >&2
        [[ $line =~ ^convd:\ ready\ .*\ at\ (http://[^ ]+) ]] || continue
        url=${BASH_REMATCH[1]}
        printf '\nThe status page is at %s/\n' "$url"
        case $model in
        digits)
            printf '\nAsk about a handwritten six:\n\n  curl --data-binary @%q %s\n\n' \
                "$root/config/digits/request.json" "$url/v2/models/digits/infer"
            ;;
        resnet18 | resnet50)
            printf '\nAsk about a JPEG or PNG of yours:\n\n  curl --data-binary @photo.jpg %s\n\n' \
                "$url/v2/models/$model/predict"
            ;;
        *)
            printf '\nSee what is served:\n\n  curl -s %s | grep ^convd_plan_info\n\n' "$url/metrics"
            ;;
        esac
    done
}

exec 3>&1
exec "$root/build/convd" serve "${arguments[@]}" "$@" 2> >(suggest_when_ready >&3)
