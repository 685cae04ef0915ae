#!/usr/bin/env python3
"""What `convd serve` makes of a device, with single images over loopback.

first       the first request at each batch size, beside later ones
latency     one client, beside `convd bench` at batch 1
throughput  UINT8 and FP32, as shares of `convd bench` at the largest batch; also by wrk
grpc        UINT8 over gRPC beside HTTP, in turns: throughput, and one client's latency
overload    three times that rate: are answers right, what is the goodput, does /metrics answer
yolo        each request's compute time on a large network (needs --yolo)
fairness    one client of a second model, alone and beside the saturated first one
variants    throughput with other numbers of connections and threads, and each --variant
memory      what one worker's handle holds, with the plans of every bucket
models      200 models on demand under a budget for 20, and the time for an evicted one to answer
soak        memory over many requests and reloads

A part that fails or overruns is reported, and the next one starts. Options after -- go to
`convd serve` and `convd bench`. Nothing is raced, so run `convd tune` with the same options first.

Where the host cannot send three times the peak, lower the peak: `overload -- --sm-limit 32`.
"""

import argparse
import json
import math
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import many_models
import numpy
from served import INFER, LENGTH_HEADER, MODEL, Client, Metrics, Profile, Server

ROOT = Path(__file__).resolve().parents[2]
DATATYPES = ["UINT8", "FP32"]
MOST_ERROR = 5e-3  # relative L2, between plans of different batch sizes
CHECKERS = 4
ENGINE_REQUESTS = 300
OVERLOAD = 3  # times the peak
LONGEST_COMMAND_S = 60


def say(text: str) -> None:
    print(text, flush=True)


def output_of(*command: object, must_succeed: bool = True) -> str:
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        check=False,
        timeout=LONGEST_COMMAND_S,
    )
    if done.returncode != 0 and (must_succeed or not done.stdout):
        raise RuntimeError(f"{command[0]} failed: {done.stderr[-400:]}")
    return done.stdout


def rank(values: Sequence[float], fraction: float) -> float:
    return sorted(values)[math.ceil(fraction * len(values)) - 1]


def tail(values: Sequence[float]) -> str:
    return f"p50 {rank(values, 0.5):.3f} p99 {rank(values, 0.99):.3f} max {max(values):.3f}"


class Session:
    """What the parts share. Each thing is made when it is first needed."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.start = time.monotonic()
        self.common = ["--device", args.device, "--precision", args.precision]
        self.common += ["--tuning", "heuristic", *(["--cache", args.cache] if args.cache else [])]
        self.own = [
            *self.common,
            *(["--weights", args.weights] if args.weights else []),
            *args.extra,
        ]
        self.peak_per_s = 0.0
        self.running: Server | None = None

    def left_s(self) -> float:
        return self.args.budget - (time.monotonic() - self.start)

    def serve(self, model: Path, *options: str) -> Server:
        server = Server(self.args.convd, model, options)
        say("  " + " | ".join(line for line in server.log if re.search("plan |ready in", line)))
        return server

    @contextmanager
    def other_server(self, model: Path, *options: str) -> Iterator[Server]:
        server = self.serve(model, *options)
        try:
            yield server
        finally:
            server.kill()

    @property
    def server(self) -> Server:
        if self.running and self.running.process.poll() is not None:
            say("  THE SERVER HAD ENDED: " + " | ".join(self.running.log[-3:]))
            self.running = None
        self.running = self.running or self.serve(self.args.model, *self.own)
        return self.running

    @cached_property
    def bench(self) -> dict[int, Any]:
        """`convd bench`'s rows for batch 1 and the largest, by batch."""
        sizes = sorted({1, self.server.config["max_batch_size"]})
        batches = ",".join(map(str, sizes))
        command = [self.args.convd, "bench", self.args.model, *self.own, "--batches", batches]
        try:
            rows = json.loads(output_of(*command, "--json"))
        except RuntimeError as failure:  # the server's own figures are still worth having
            say(f"  FAILED: {failure}")
            return {size: {"ms": math.nan, "images_per_s": math.nan} for size in sizes}
        say(
            "  bench: "
            + ", ".join(f"batch {r['batch']} {r['ms']:.3f} ms ({r['source']})" for r in rows)
        )
        return {row["batch"]: row for row in rows}

    def share(self, per_s: float) -> str:
        return f"{per_s:.0f}/s = {per_s / self.bench[max(self.bench)]['images_per_s']:.1%} of bench"

    def load(
        self,
        server: Server,
        datatype: str,
        connections: int,
        seconds: float,
        *more: object,
        url: str = "",
    ) -> Any:
        command = [
            self.args.convd,
            "bench",
            MODEL,
            "--url",
            url or server.url,
            "--datatype",
            datatype,
        ]
        command += ["--concurrency", connections, "--duration", f"{seconds * 1e3:.0f}ms", *more]
        return json.loads(output_of(*command, "--json", must_succeed=False))[0]

    def saturate(
        self, server: Server, datatype: str, connections: int, seconds: float, *more: object
    ) -> float:
        profile = Profile(server)
        row = self.load(server, datatype, connections, seconds, *more)
        described = profile.describe()
        others = {key: row[key] for key in ("refused", "failed", "unanswered") if row[key]}
        say(
            f"  {datatype}, {' '.join(map(str, [connections, 'connections', *more]))}: "
            f"{self.share(row['requests_per_s'])}, p50 {row['p50_ms']} p99 {row['p99_ms']} ms "
            f"{others or ''}\n{described}"
        )
        return row["requests_per_s"]

    def peak(self) -> float:
        self.peak_per_s = self.peak_per_s or self.saturate(
            self.server, "UINT8", self.args.connections, self.args.seconds
        )
        return self.peak_per_s

    def wrk(self, datatype: str, connections: int, seconds: float) -> tuple[float, str]:
        """Requests a second, and the rest of wrk's report with the profile."""
        body = self.server.body(datatype)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "body").write_bytes(body.data)
            Path(folder, "post.lua").write_text(
                f'wrk.method = "POST"\nwrk.body = io.open("{folder}/body", "rb"):read("*a")\n'
                f'wrk.headers["{LENGTH_HEADER}"] = "{body.json_bytes}"\n'
            )
            command = [self.args.wrk, "--latency", "-s", f"{folder}/post.lua", "-c", connections]
            command += ["-t", min(connections, self.args.load_threads), "-d", math.ceil(seconds)]
            profile = Profile(self.server)
            report = output_of(*command, self.server.url + INFER)
        rest = re.findall(r"(?:50%|99%|Non-2xx|Socket errors).*", report)
        per_s = float(re.findall(r"Requests/sec:\s*([\d.]+)", report)[0])
        return per_s, f"{' '.join(', '.join(rest).split())}\n{profile.describe()}"


def first(s: Session) -> None:
    """Each request follows a refused one of its size, which grows the connection's buffers."""
    largest = s.server.config["max_batch_size"]
    with closing(Client(s.server.port)) as client:
        for rows in sorted({min(2**i, largest) for i in range(largest.bit_length() + 1)}):
            body = s.server.body(rows=rows)
            request, stray = body.posted(), body.posted("/nowhere")
            for _ in range(3):
                client.expect(stray, 404)
            whole, compute = [], []
            for _ in range(10):
                client.expect(stray, 404)
                reply = client.expect(request)
                whole.append(reply.ms)
                compute.append(reply.stages_ms()["compute"])
            told = [
                f"{name} {ms[0]:.3f} ms = {ms[0] / median(ms[1:]):.2f}x {median(ms[1:]):.3f}"
                for name, ms in (("round trip", whole), ("compute", compute))
            ]
            say(f"  batch {rows}: {'; '.join(told)}")


def latency(s: Session) -> None:
    alone_ms = s.bench[1]["ms"]
    profile = Profile(s.server)
    row = s.load(s.server, "UINT8", 1, s.args.seconds)
    p50, p99 = row["p50_ms"], row["p99_ms"]
    say(
        f"  p50 {p50:.3f} ms = bench {p50 - alone_ms:+.3f}, p95 {row['p95_ms']:.3f}, p99 {p99:.3f} "
        f"= {p99 / p50:.2f}x p50, max {row['max_ms']:.3f}, {row['answered']} requests"
    )
    say(profile.describe())
    request, samples = s.server.body().posted(), []
    with closing(Client(s.server.port)) as client:
        end = time.monotonic() + s.args.seconds / 5
        while time.monotonic() < end:
            reply = client.expect(request)
            samples.append(reply.stages_ms() | {"round trip": reply.ms})
    say(
        "  from Python: "
        + "; ".join(f"{key} {tail([one[key] for one in samples])}" for key in samples[0])
    )
    say(f"  wrk, which sleeps while it waits: {s.wrk('UINT8', 1, s.args.seconds / 2)[1]}")


def throughput(s: Session) -> None:
    s.peak()
    s.saturate(s.server, "FP32", s.args.connections, s.args.seconds)
    for datatype, seconds in zip(DATATYPES, (s.args.seconds, s.args.seconds / 2), strict=True):
        per_s, rest = s.wrk(datatype, s.args.connections, seconds)
        say(f"  wrk, {datatype}: {s.share(per_s)}, {rest}")


def grpc(s: Session) -> None:
    """Each transport has two turns, and its better one counts."""
    urls = {"HTTP": s.server.url, "gRPC": s.server.grpc_url}

    def best(connections: int, seconds: float) -> list[Any]:
        rows = defaultdict(list)
        for name, url in 2 * list(urls.items()):
            profile = Profile(s.server)
            row = s.load(s.server, "UINT8", connections, seconds, url=url)
            others = {key: row[key] for key in ("refused", "failed", "unanswered") if row[key]}
            say(
                f"  {name}, {connections} connections: {row['requests_per_s']:.0f}/s, "
                f"p50 {row['p50_ms']} p99 {row['p99_ms']} ms {others or ''}\n{profile.describe()}"
            )
            rows[name].append(row)
        return [max(rows[name], key=lambda row: row["requests_per_s"]) for name in urls]

    busy_http, busy_grpc = best(s.args.connections, s.args.seconds * 0.75)
    lone_http, lone_grpc = best(1, s.args.seconds * 0.35)
    share = busy_grpc["requests_per_s"] / busy_http["requests_per_s"]
    say(
        f"  gRPC has {share:.1%} of HTTP's throughput, and one client's p50 is HTTP's "
        f"{lone_grpc['p50_ms'] - lone_http['p50_ms']:+.3f} ms"
    )


class Scrape(NamedTuple):
    at_s: float
    ms: float
    requests: float


def arrivals_per_s(scrapes: list[Scrape], from_s: float, to_s: float) -> float:
    """By the server's own count, since a generator that falls behind sends fewer than are due."""
    inside = [scrape for scrape in scrapes if from_s <= scrape.at_s <= to_s]
    if len(inside) < 2:
        return math.nan
    return (inside[-1].requests - inside[0].requests) / (inside[-1].at_s - inside[0].at_s)


def overload(s: Session) -> None:
    """The generator counts statuses, and clients with inputs of their own check their answers."""
    server, peak, done = s.server, s.peak(), threading.Event()
    requests = [server.body(seed=seed).posted() for seed in range(CHECKERS)]
    with closing(Client(server.port)) as client:
        expected = [client.expect(request).values() for request in requests]

    def error(got: Any, wanted: Any) -> float:
        return float(numpy.linalg.norm(got - wanted) / numpy.linalg.norm(wanted))

    def check(i: int) -> list[tuple[int, float]]:
        results = []
        with closing(Client(server.port)) as client:
            while not done.wait(0.001):
                reply = client.call(requests[i])
                results.append(
                    (reply.status, error(reply.values(), expected[i]) if reply.status == 200 else 0)
                )
        return results

    def scrape(port: int) -> list[Scrape]:
        results = []
        while not done.wait(0.1):
            start = time.monotonic()
            text = server.fetch("/metrics", port)
            ms = (time.monotonic() - start) * 1e3
            results.append(Scrape(start, ms, Metrics(text).total("convd_requests_total")))
        return results

    ports = {"the main port": server.port, "--metrics-listen": server.metrics_port}
    pace = ["--rate", round(OVERLOAD * peak), "--threads", s.args.load_threads]
    profile, start = Profile(server), time.monotonic()
    with ThreadPoolExecutor(CHECKERS + len(ports)) as pool:
        scraping, checks = pool.map(scrape, ports.values()), pool.map(check, range(CHECKERS))
        try:
            row = s.load(server, "UINT8", 4 * s.args.connections, s.args.seconds, *pace)
        finally:
            done.set()
    counts = {key: row[key] for key in ("answered", "refused", "failed", "unanswered")}
    scrapes = list(scraping)
    offered = arrivals_per_s(scrapes[-1], start + s.args.seconds / 4, start + s.args.seconds)
    goodput = row["requests_per_s"]
    say(
        f"  peak {peak:.0f}/s, {OVERLOAD * peak:.0f}/s due, {offered:.0f}/s = "
        f"{offered / peak:.2f}x peak arrived, the checkers' included: {counts}"
    )
    if not offered >= 0.98 * OVERLOAD * peak:
        say(f"  SHORT OF {OVERLOAD}x: lower the peak, as with `-- --sm-limit 32`")
    say(f"  goodput {goodput:.0f}/s = {goodput / peak:.1%} of peak\n{profile.describe()}")
    for name, of_port in zip(ports, scrapes, strict=True):
        times_ms = [one.ms for one in of_port]
        say(f"  /metrics on {name}, {len(times_ms)} new connections: {tail(times_ms)} ms")
    results = [result for one in checks for result in one]
    apart = min(error(a, b) for a in expected for b in expected if a is not b)
    say(
        f"  checked: {dict(Counter(status for status, _ in results))}, "
        f"{sum(not e <= MOST_ERROR for _, e in results)} wrong; largest error "
        f"{max(e for _, e in results):.1e}, where another caller's answer would have {apart:.1e}"
    )


def yolo(s: Session) -> None:
    """One worker, so that batches do not overlap, and two clients, so that it seldom waits."""
    if not s.args.yolo:
        say("  skipped: no --yolo")
        return
    options = ["--preprocess", "unit", "--max-batch", "1", "--workers", "1"]
    with s.other_server(s.args.yolo, *s.common, *options) as server:
        request, times_ms = server.body().posted(), list[float]()
        end = time.monotonic() + min(s.args.part_timeout / 2, s.left_s() - 1)

        def call(count: int) -> None:
            with closing(Client(server.port)) as client:
                while (count := count - 1) >= 0 and time.monotonic() < end:
                    times_ms.append(client.expect(request).stages_ms()["compute"])

        profile, count = Profile(server), s.args.yolo_requests
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(call, (count // 2, count - count // 2)))
        p50, slowest = rank(times_ms, 0.5), max(times_ms)
        shape = server.metadata["inputs"][0]["shape"]
        say(f"  {shape}, {len(times_ms)} of {count} requests, compute {tail(times_ms)} ms")
        say(
            f"  p99 {rank(times_ms, 0.99) / p50:.3f}x p50, max {slowest / p50:.3f}x (request "
            f"{times_ms.index(slowest) + 1}), {sum(ms > 1.5 * p50 for ms in times_ms)} above 1.5x"
        )
        say(profile.describe())


def variants(s: Session) -> None:
    connections, seconds = s.args.connections, s.args.seconds * 0.4
    s.saturate(s.server, "FP32", connections * 5 // 8, seconds)
    s.saturate(s.server, "FP32", connections, seconds, "--threads", s.args.load_threads)
    for variant in s.args.variant:
        say(f"  with {variant}")
        with s.other_server(s.args.model, *s.own, *variant.split()) as server:
            for datatype in DATATYPES:
                s.saturate(server, datatype, connections, seconds)


def fairness(s: Session) -> None:
    """Its p99 should be at most its own time and one batch of the saturated model."""
    with s.other_server(s.args.model, f"small={s.args.small or s.args.model}", *s.own) as server:

        def small_p99_ms() -> float:
            command = [s.args.convd, "bench", "small", "--url", server.url, "--datatype", "UINT8"]
            command += ["--duration", f"{s.args.seconds * 1e3:.0f}ms", "--json"]
            return float(json.loads(output_of(*command))[0]["p99_ms"])

        def engine_p99_ms() -> float:
            """Queue and device alone, without the sockets, which the load keeps busy too."""
            request = server.body(seed=0).posted(INFER.replace(MODEL, "small"))
            with closing(Client(server.port)) as client:
                stages = [client.expect(request).stages_ms() for _ in range(ENGINE_REQUESTS)]
            return rank([each["queue"] + each["compute"] for each in stages], 0.99)

        alone_ms, engine_alone_ms = small_p99_ms(), engine_p99_ms()
        with ThreadPoolExecutor(1) as pool:
            load = pool.submit(s.load, server, "UINT8", s.args.connections, s.args.seconds + 2)
            time.sleep(0.5)
            beside_ms, engine_beside_ms = small_p99_ms(), engine_p99_ms()
        label = f'batch="{server.config["max_batch_size"]}"'  # the lone client fills none
        metrics = server.metrics()
    batches = metrics.total("convd_batches_total", label) or math.nan
    batch_ms = 1e3 * metrics.total("convd_batch_seconds_total", label) / batches
    say(
        f"  p99 {alone_ms:.3f} ms alone, and {beside_ms:.3f} beside "
        f"{load.result()['requests_per_s']:.0f}/s in full batches of {batch_ms:.3f} ms\n"
        f"  in the engine: p99 {engine_alone_ms:.3f} ms alone, and {engine_beside_ms:.3f} beside"
    )


def memory(s: Session) -> None:
    with s.other_server(s.args.model, *s.own, "--workers", "1") as server:
        metrics, largest = server.metrics(), server.config["max_batch_size"]

    def mib(purpose: str) -> float:
        return metrics.total("convd_memory_bytes", f'"{purpose}"') / (1 << 20)

    own = {purpose: mib(purpose) for purpose in ("activations", "workspace", "staging")}
    parts = ", ".join(f"{purpose} {size:.1f}" for purpose, size in own.items())
    say(f"  a handle for batch {largest}: {sum(own.values()):.1f} MiB ({parts})")
    say(f"  weights, which all handles share: {mib('weights'):.1f} MiB")


def models(s: Session) -> None:
    many_models.evicted_answers(s.serve, s.args.model, s.own)
    many_models.skewed_traffic(s.serve, [*s.common, *s.args.extra], 2 * s.args.seconds)


def device_memory(s: Session) -> str:
    if s.args.device == "cpu" or not shutil.which("nvidia-smi"):
        return "unknown"
    return output_of("nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader").strip()


def soak(s: Session) -> None:
    """Reloads are spread over the requests, and memory is read when the replaced model is gone."""
    server, args, peak = s.server, s.args, s.peak()
    start, end = time.monotonic(), time.monotonic() + s.left_s() - 2
    done = threading.Event()
    before = server.metrics().total("convd_requests_total", '"200"')
    tally, reloads, failures = Counter[str](), 0, 0

    def answered() -> float:
        return server.metrics().total("convd_requests_total", '"200"') - before

    def keep_loaded() -> None:
        while not done.is_set() and (left_s := end - time.monotonic()) > 0.1:
            needed_s = max((args.requests - answered()) / peak, 0.5)
            row = s.load(server, "UINT8", args.connections, min(needed_s, left_s / 1.1, 3))
            tally.update({key: row[key] for key in ("refused", "failed", "unanswered")})

    def report() -> None:
        while server.metrics().total("convd_replaced_models") and time.monotonic() < end + 1:
            time.sleep(0.02)
        time.sleep(0.25)  # a model leaves that count before its memory is freed
        progress = f"{time.monotonic() - start:4.1f} s, {answered():.0f} requests"
        memory = f"resident {server.status('VmRSS') / 1024:.0f} MiB, device {device_memory(s)}"
        say(f"  {progress}, {reloads} reloads: {memory}")

    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(keep_loaded)
        try:
            report()
            while not loading.done() and time.monotonic() < end:
                count = answered()
                if reloads < args.reloads and count >= args.requests * reloads / args.reloads:
                    failures += server.reload()
                    reloads += 1
                    if reloads == 2 or reloads % max(args.reloads // 5, 1) == 0:
                        report()
                elif count >= args.requests:
                    break
                else:
                    time.sleep(0.05)
        finally:
            done.set()
    report()
    loading.result()
    whole = answered() >= args.requests and reloads == args.reloads
    verdict = "complete" if whole else "CUT SHORT by --budget"
    say(f"  {verdict}: {dict(tally)}, {failures} failed reloads")


PARTS: dict[str, Callable[[Session], None]] = {
    part.__name__: part
    for part in (
        first,
        latency,
        throughput,
        grpc,
        overload,
        yolo,
        fairness,
        variants,
        memory,
        models,
        soak,
    )
}


def overrun(*_: object) -> None:
    raise TimeoutError("the part overran")


def run_part(s: Session, name: str) -> bool:
    say(f"{name} (at {s.args.budget - s.left_s():.1f} s)")
    if s.left_s() < 1:
        say("  SKIPPED: --budget is spent")
        return False
    signal.signal(signal.SIGALRM, overrun)
    signal.alarm(
        math.ceil(min(s.left_s() + 2, math.inf if name == "soak" else s.args.part_timeout))
    )
    try:
        PARTS[name](s)
        return True
    except Exception as failure:
        say(f"  FAILED: {failure!r}")
        if s.running and not isinstance(failure, FileNotFoundError):  # it may be hung
            say("  the server's last words: " + " | ".join(s.running.log[-2:]))
            s.running.kill()
            s.running = None
        return False
    finally:
        signal.alarm(0)


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", default=list(PARTS))
    add("--convd", type=Path, default=ROOT / "build" / "convd")
    add("--model", type=Path, default=ROOT / "config" / "resnet50.json")
    add("--weights")
    add("--yolo", type=Path, help="yolo.onnx, as networks.py writes it")
    add("--small", type=Path, help="the second model of `fairness` (default: the first)")
    add("--device", default="cuda")
    add("--precision", default="fp16")
    add("--cache")
    add("--wrk", default="wrk")
    add("--load-threads", type=int, default=6, help="of wrk, and of the overload's generator")
    add(
        "--variant", action="append", default=[], help="serve's options, as --variant='--workers 3'"
    )
    add("--seconds", type=float, default=2, help="of each main load")
    add("--connections", type=int, default=256)
    add("--yolo-requests", type=int, default=5000)
    add("--requests", type=int, default=1_000_000, help="of the soak")
    add("--reloads", type=int, default=50)
    add("--part-timeout", type=float, default=30, help="seconds for each part but the soak")
    add("--budget", type=float, default=600, help="seconds for all together")
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    args = parser.parse_args(words[:split], argparse.Namespace(extra=words[split + 1 :]))
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    return args


def main() -> None:
    s = Session(read_arguments())
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        failed = [name for name in s.args.parts if not run_part(s, name)]
    finally:
        if s.running:
            s.running.kill()
    say(
        f"done in {s.args.budget - s.left_s():.1f} s"
        + (f"; not measured: {failed}" if failed else "")
    )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
