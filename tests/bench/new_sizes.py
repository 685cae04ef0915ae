#!/usr/bin/env python3
"""What a size that was not tuned costs: its first request, the delay that this gives to other
requests, and its later ones against a plan that was raced for that size.

The model has one picture as its input, with open sides. Options after `--` go to convd.
"""

import argparse
import json
import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy
from served import Body, Client, Server

ROOT = Path(__file__).resolve().parents[2]
SIZES = ["384x640", "480x640", "640x640", "640x480", "320x320", "736x1280", "1088x1920"]
MOST_FIRST_MS, MOST_SLOWDOWN = 50, 1.15

Size = tuple[int, int]


def request(server: Server, size: Size) -> bytes:
    """It sends pixels, and asks for the first output alone."""
    pixels = numpy.random.default_rng(size).integers(0, 256, (1, 3, *size), numpy.uint8)
    tensor = {"name": server.metadata["inputs"][0]["name"], "datatype": "UINT8"}
    tensor |= {"shape": pixels.shape, "parameters": {"binary_data_size": pixels.nbytes}}
    output = {"name": server.metadata["outputs"][0]["name"], "parameters": {"binary_data": True}}
    envelope = json.dumps({"inputs": [tensor], "outputs": [output]}).encode()
    return Body(envelope + pixels.tobytes(), len(envelope)).posted()


def compute_ms(server: Server, size: Size, repeats: int) -> float:
    posted = request(server, size)
    with closing(Client(server.port)) as client:
        return median(client.expect(posted).stages_ms()["compute"] for _ in range(repeats))


def first_request(server: Server, size: Size) -> tuple[float, float]:
    """Its whole time, and the part that went into preparing the size."""
    posted, name = request(server, size), "convd_size_preparation_seconds_total"
    before = server.metrics().total(name)
    with closing(Client(server.port)) as client:
        ms = client.expect(posted).ms
    return ms, (server.metrics().total(name) - before) * 1e3


def bystander(server: Server, sizes: Sequence[Size]) -> tuple[float, float]:
    """The median and the longest time of small requests, while new sizes arrive beside them."""
    times: list[float] = []
    done = threading.Event()
    posted = request(server, (64, 64))
    compute_ms(server, (64, 64), 20)

    def ask() -> None:
        with closing(Client(server.port)) as client:
            while not done.is_set():
                times.append(client.expect(posted).ms)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        for size in sizes:
            first_request(server, size)
    finally:
        done.set()
        thread.join()
    return median(times), max(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--convd", type=Path, default=ROOT / "build" / "convd")
    parser.add_argument("--sizes", nargs="+", default=SIZES, metavar="HxW")
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--no-race", action="store_true", help="leave the comparison out")
    own = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments = parser.parse_args(sys.argv[1:own])
    options = ["--preprocess", "unit", *sys.argv[own + 1 :]]
    sizes = [(int(h), int(w)) for h, w in (size.split("x") for size in arguments.sizes)]

    with closing(Server(arguments.convd, arguments.model, options)) as server:
        firsts = [first_request(server, size) for size in sizes]
        laters = [compute_ms(server, size, arguments.repeats) for size in sizes]
        usual_ms, longest_ms = bystander(server, [(96, 32 * i) for i in range(3, 23)])
    raced = [float("nan")] * len(sizes)
    if not arguments.no_race:
        listed = [f"--input-shape=3x{height}x{width}" for height, width in sizes]
        options += [*listed, "--max-batch", "1"]
        with closing(Server(arguments.convd, arguments.model, options)) as server:
            raced = [compute_ms(server, size, arguments.repeats) for size in sizes]

    print("size        first ms  preparing  later ms  raced ms  ratio")
    missed = False
    for size, (first, preparing), later, best in zip(
        arguments.sizes, firsts, laters, raced, strict=True
    ):
        print(
            f"{size:10} {first:9.1f} {preparing:10.1f} {later:9.3f} {best:9.3f} {later / best:6.2f}"
        )
        missed |= first > MOST_FIRST_MS or later / best > MOST_SLOWDOWN
    print(f"beside 20 new sizes: median {usual_ms:.2f} ms, longest {longest_ms:.2f} ms")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
