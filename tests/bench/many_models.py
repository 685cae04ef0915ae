"""The part of serving.py that loads models on demand, under --model-memory."""

import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

import numpy
from served import MODEL, Body, Client, Server

MODELS, RESIDENT, CLIENTS = 200, 20, 32
FEATURES = 512
MOST_ERROR = 2e-2
EVICTIONS = 6
MIB = 1 << 20

Starter = Callable[..., Server]


def write_model(folder: Path, seed: int) -> Any:
    """A linear layer. Gives its matrix."""
    weights = numpy.random.default_rng(seed).standard_normal((FEATURES, FEATURES), numpy.float32)
    folder.mkdir(parents=True)
    entry = {"dtype": "F32", "shape": weights.shape, "data_offsets": [0, weights.nbytes]}
    head = json.dumps({"y.weight": entry}).encode()
    (folder / "w.safetensors").write_bytes(len(head).to_bytes(8, "little") + head + weights.data)
    layers = [{"name": "y", "op": "linear", "features": FEATURES}]
    inputs = [{"name": "x", "shape": [FEATURES]}]
    spec = {"format": 1, "weights": "w.safetensors", "inputs": inputs, "layers": layers}
    (folder / "model.json").write_text(json.dumps(spec))
    return weights


def budget_for(count: int, serve: Starter, model: Path, options: Sequence[str]) -> list[str]:
    with closing(serve(model, "--load-on-demand", *options)) as server:
        each = server.metrics().total("convd_memory_bytes", '"weights"')
    return ["--load-on-demand", "--model-memory", f"{int((count + 0.5) * each)}B"]


def skewed_traffic(serve: Starter, options: Sequence[str], seconds: float) -> None:
    """Model number i is asked for in proportion to 1 / i."""
    shares = 1 / numpy.arange(1, MODELS + 1)

    def client(seed: int) -> list[tuple[str, float]]:
        random, results = numpy.random.default_rng(seed), []
        with closing(Client(server.port)) as connection:
            while time.monotonic() < end:
                i = random.choice(MODELS, p=shares / shares.sum())
                x = random.standard_normal(FEATURES, numpy.float32)
                reply = connection.call(Body(x.tobytes(), 0).posted(f"/v2/models/m{i}/infer"))
                verdict = f"status {reply.status}"
                if reply.status == 200:
                    expected = numpy.einsum("ij,j", matrices[i], x)
                    error = numpy.std(reply.values() - expected) / numpy.std(expected)
                    verdict = "right" if error < MOST_ERROR else "WRONG"
                results.append((verdict, reply.ms))
        return results

    with tempfile.TemporaryDirectory() as folder:
        matrices = [write_model(Path(folder, f"m{i}", "1"), i) for i in range(MODELS)]
        first = Path(folder, "m0")
        budget = budget_for(RESIDENT, serve, first, options)
        with closing(serve(first, folder, *budget, *options)) as server:
            before, resident_kib = server.metrics(), [server.status("VmRSS")]
            end = time.monotonic() + seconds
            with ThreadPoolExecutor(CLIENTS) as pool:
                running = pool.map(client, range(CLIENTS))
                while time.monotonic() < end:
                    time.sleep(0.1)
                    resident_kib.append(server.status("VmRSS"))
                results = [result for one in running for result in one]
            after = server.metrics()
    times_ms = sorted(ms for _, ms in results)
    loads = after.total("convd_loads_total")
    allocations = after.total("convd_allocations_total") - before.total("convd_allocations_total")
    print(
        f"  {MODELS} models, {CLIENTS} clients, {seconds:g} s: "
        f"{dict(Counter(verdict for verdict, _ in results))}, p50 {median(times_ms):.1f} "
        f"p99 {times_ms[len(times_ms) * 99 // 100]:.1f} max {times_ms[-1]:.1f} ms\n"
        f"  {loads:.0f} loads of {after.total('convd_load_seconds_total') / loads * 1e3:.1f} ms, "
        f"{after.total('convd_evictions_total'):.0f} evictions, {allocations:.0f} allocations\n"
        f"  {after.total('convd_model_loaded'):.0f} models in "
        f"{after.total('convd_model_memory_used_bytes') / MIB:.1f} of "
        f"{after.total('convd_model_memory_capacity_bytes') / MIB:.1f} MiB; resident "
        f"{resident_kib[0] / 1024:.0f} MiB at first, "
        f"{resident_kib[len(resident_kib) // 2] / 1024:.0f} halfway, "
        f"{max(resident_kib) / 1024:.0f} at most",
        flush=True,
    )


def evicted_answers(serve: Starter, model: Path, options: Sequence[str]) -> None:
    """Two copies of the model take turns in a budget for one."""
    budget = budget_for(1, serve, model, options)
    with (
        closing(serve(model, f"rival={model}", *budget, *options)) as server,
        closing(Client(server.port)) as client,
    ):
        body = server.body()
        expected = client.expect(body.posted()).values()
        times_ms, same = [], True
        for name in EVICTIONS // 2 * ["rival", MODEL]:
            reply = client.expect(body.posted(f"/v2/models/{name}/infer"))
            times_ms.append(reply.ms)
            same &= numpy.array_equal(reply.values(), expected)
        evictions = server.metrics().total("convd_evictions_total")
    print(
        f"  {model.name} after {evictions:.0f} evictions answers in "
        f"{', '.join(f'{ms:.0f}' for ms in times_ms)} ms, "
        f"{'with the same bits' if same else 'WITH OTHER BITS'}",
        flush=True,
    )
