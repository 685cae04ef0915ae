"""Which cards a build compiles for, with stand-ins for nvidia-smi and nvcc."""

import shutil
import subprocess

import pytest
from harness import ROOT

SCRIPT = """
cmake_minimum_required(VERSION 3.18)
include("${MODULE}")
choose_cuda_cards(cards)
cuda_gencode_options(options ${cards})
file(WRITE options "${options}")
"""
NVCC = "case $1 in --version) echo release 12.8;; *) printf 'sm_%s\\n' 75 80 86 89 90 120;; esac"
PTX = "90:compute_90"
ALL = ["75:sm_75", "80:sm_80", "90:sm_90", PTX]


def configure(folder, nvidia_smi, cards):
    for name, text in {"nvidia-smi": nvidia_smi, "nvcc": NVCC}.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    (folder / "script.cmake").write_text(SCRIPT)
    options = [f"-DMODULE={ROOT}/cmake/cuda_cards.cmake", f"-DCONVD_CUDA_CARDS={cards}"]
    command = [shutil.which("cmake"), "-DCONVD_CUDA=ON", *options, "-P", "script.cmake"]
    return subprocess.run(
        command, cwd=folder, env={"PATH": str(folder)}, capture_output=True, text=True, timeout=60
    )


@pytest.mark.parametrize(
    ("nvidia_smi", "cards", "expected"),
    [
        ("echo No devices were found; exit 6", "auto", []),
        ("echo 7.0", "auto", []),
        ("echo 7.5", "auto", ["75:sm_75"]),
        ("echo 8.9; echo 8.6", "auto", ["80:sm_80"]),
        ("echo 9.0; echo 6.1; echo 7.5; echo 9.0", "auto", ["75:sm_75", "90:sm_90", PTX]),
        ("echo 12.0", "auto", ["90:sm_120", PTX]),
        ("echo 15.0", "auto", [PTX]),
        ("echo 'Unable to open GPU 0000:3B:00.0'; echo 8.0; exit 15", "auto", ["80:sm_80"]),
        ("echo '[N/A]'", "auto", ALL),
        ("exit 9", "all", ALL),
        ("echo 8.0", "75;90", ["75:sm_75", "90:sm_90", PTX]),
        ("exit 9", "8.6, 75", ["75:sm_75", "86:sm_86"]),
    ],
)
def test_only_the_wanted_cards_are_compiled_for(tmp_path, nvidia_smi, cards, expected):
    done = configure(tmp_path, nvidia_smi, cards)
    assert done.returncode == 0, done.stderr
    options = ["-gencode=arch=compute_" + pair.replace(":", ",code=") for pair in expected]
    assert (tmp_path / "options").read_text() == ";".join(options)
    assert ("CPU only" in done.stdout) == (not expected)


@pytest.mark.parametrize("cards", ["h100", "70", "80;sm_90"])
def test_a_card_that_cannot_be_built_for_is_refused(tmp_path, cards):
    done = configure(tmp_path, "exit 9", cards)
    assert done.returncode != 0
    assert f'CONVD_CUDA_CARDS is "{cards}"' in done.stderr
