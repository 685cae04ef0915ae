#!/usr/bin/env python3
"""How far a classifier in 8 bits agrees with itself in fp32, on seeded crops of real photographs.

It calibrates on crops of some of the photographs that scikit-image and scikit-learn ship, and tests
on crops of the others. This is agreement, not accuracy: the crops have no labels. The model must
take a 224x224 picture and give logits. The exit status is 1 if a type misses a target.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

ROOT = Path(__file__).resolve().parents[2]
SIDE = 224
LEAST_COSINE, LEAST_SAME_CLASS, SURE = 0.98, 0.97, 0.5
CROPS_PER_RUN = 200  # `convd run` limits the bytes of its files

# No scene is in both. motorcycle_right.png is left out, since it shows what motorcycle_left does.
CALIBRATION = ["rocket.jpg", "china.jpg", "ihc.png", "coins.png", "grass.png", "astronaut.png"]
TEST = [
    "chelsea.png",
    "coffee.png",
    "motorcycle_left.png",
    "flower.jpg",
    "camera.png",
    "hubble_deep_field.jpg",
    "retina.jpg",
    "brick.png",
    "clock_motion.png",
    "moon.png",
]


def photograph(name: str) -> Image.Image:
    for package, folder in [("skimage", "data"), ("sklearn", "datasets/images")]:
        spec = find_spec(package)
        if spec and spec.origin and (path := Path(spec.origin).parent / folder / name).is_file():
            return Image.open(path).convert("RGB")
    sys.exit(f"{name} is missing: pip install scikit-image scikit-learn")


def write_crops(folder: Path, names: list[str], count: int, seed: int) -> list[Path]:
    """Each has 10% to 100% of its photograph's largest square, and half of them are mirrored."""
    random = np.random.default_rng(seed)
    photographs = [photograph(name) for name in names]
    folder.mkdir()
    for index in range(count):
        whole = photographs[index % len(names)]
        side = min(whole.size) * random.uniform(0.1, 1) ** 0.5
        stretch = (4 / 3) ** random.uniform(-0.5, 0.5)
        width, height = min(side * stretch, whole.width), min(side / stretch, whole.height)
        left, top = random.uniform(0, whole.width - width), random.uniform(0, whole.height - height)
        box = (left, top, left + width, top + height)
        crop = whole.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box)
        crop = ImageOps.mirror(crop) if random.random() < 0.5 else crop
        crop.save(folder / f"{names[index % len(names)]}-{index:04}.png", compress_level=1)
    return sorted(folder.iterdir())


def convd(args: argparse.Namespace, command: str, *operands: object) -> str:
    words = [args.convd, command, args.model, *operands, "--device", args.device]
    words += ["--resize", "stretch", *(["--weights", args.weights] if args.weights else [])]
    words += ["--preprocess", args.preprocess] if args.preprocess else []
    done = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(f"convd {command} failed")
    return done.stdout


def logits(args: argparse.Namespace, crops: list[Path], *options: object) -> np.ndarray:
    parts = []
    for first in range(0, len(crops), CROPS_PER_RUN):
        with tempfile.TemporaryDirectory() as out:
            files = crops[first : first + CROPS_PER_RUN]
            convd(args, "run", *files, "--tuning", "heuristic", "--output", out, *options)
            (output,) = Path(out).iterdir()
            parts.append(np.load(output).reshape(len(files), -1))
    return np.concatenate(parts).astype(np.float64)


def agreement(expected: np.ndarray, got: np.ndarray) -> tuple[float, int, int]:
    """The mean cosine of the centred logits, the crops where fp32 is sure, and how many agree."""
    x, y = (rows - rows.mean(axis=1, keepdims=True) for rows in (expected, got))
    cosines = (x * y).sum(axis=1) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)
    sure = 1 / np.exp(x - x.max(axis=1, keepdims=True)).sum(axis=1) > SURE
    same = x.argmax(axis=1) == y.argmax(axis=1)
    return float(cosines.mean()), int(sure.sum()), int((sure & same).sum())


def measure(args: argparse.Namespace, scratch: Path) -> bool:
    scales = args.scales or scratch / "scales.json"
    if not scales.exists():
        write_crops(scratch / "calibration", CALIBRATION, 128, seed=1)
        print(
            convd(args, "calibrate", scratch / "calibration", "--output", scales), file=sys.stderr
        )
    layers = json.loads(scales.read_text())["layers"].values()
    crops = write_crops(scratch / "test", TEST, args.crops, seed=2)
    expected = logits(args, crops, "--precision", "fp32")
    passed = True
    print("type\tkept_in_fp16\tcrops\tmean_cosine\tsure\tsame_class\tshare")
    for kind in args.types.split(","):
        way = ["--precision", kind] if args.real else ["--simulate", kind, "--precision", "fp32"]
        got = logits(args, crops, "--scales", scales, *way)
        cosine, sure, same = agreement(expected, got)
        share = same / max(sure, 1)
        kept = sum("keep_fp16" in layer[kind] for layer in layers)
        print(
            f"{kind}\t{kept}\t{len(crops)}\t{cosine:.4f}\t{sure}\t{same}\t{share:.3f}", flush=True
        )
        passed &= cosine >= LEAST_COSINE and share >= LEAST_SAME_CLASS
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--preprocess", help="the preset that an ONNX model needs")
    parser.add_argument("--convd", type=Path, default=ROOT / "build" / "convd")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--types", default="int8,fp8")
    parser.add_argument("--real", action="store_true", help="8-bit kernels, not their simulation")
    parser.add_argument("--crops", type=int, default=600)
    parser.add_argument("--scales", type=Path, help="keeps the scales there, or reuses them")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if measure(args, Path(scratch)) else 1)


if __name__ == "__main__":
    main()
