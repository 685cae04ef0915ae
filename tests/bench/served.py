"""What the benchmarks need of a running convd: its process, its metrics, and a plain client."""

import json
import math
import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

MODEL = "subject"
INFER = f"/v2/models/{MODEL}/infer"
LENGTH_HEADER = "Inference-Header-Content-Length"
STAGES = ["receive", "decode", "queue", "compute", "send"]
PATIENCE_S = 10


@dataclass
class Reply:
    status: int
    head: str
    body: memoryview
    ms: float

    def stages_ms(self) -> dict[str, float]:
        return {name: float(ms) for name, ms in re.findall(r"(\w+);dur=([\d.]+)", self.head)}

    def values(self) -> Any:
        """The binary outputs, as one array."""
        (json_bytes,) = re.findall(rf"{LENGTH_HEADER}: (\d+)", self.head)
        return numpy.frombuffer(self.body[int(json_bytes) :], numpy.float32).copy()


class Client:
    """One connection. A reply's body lasts until the next call."""

    def __init__(self, port: int) -> None:
        self.socket = socket.socket()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        self.socket.settimeout(PATIENCE_S)
        self.socket.connect(("127.0.0.1", port))
        self.buffer = bytearray(1 << 16)

    def close(self) -> None:
        self.socket.close()

    def _receive(self, at: int) -> int:
        count = self.socket.recv_into(memoryview(self.buffer)[at:])
        if count == 0:
            raise ConnectionError("the server closed the connection")
        return at + count

    def call(self, request: bytes) -> Reply:
        start = time.perf_counter()
        self.socket.sendall(request)
        filled = self._receive(0)
        while (end := self.buffer.find(b"\r\n\r\n", 0, filled)) < 0:
            filled = self._receive(filled)
        head = self.buffer[:end].decode()
        total = (
            end + 4 + int(re.findall(r"Content-Length: (\d+)", head.replace(LENGTH_HEADER, ""))[0])
        )
        if total > len(self.buffer):
            self.buffer = self.buffer + bytes(total)
        while filled < total:
            filled = self._receive(filled)
        ms = (time.perf_counter() - start) * 1e3
        return Reply(int(head[9:12]), head, memoryview(self.buffer)[end + 4 : total], ms)

    def expect(self, request: bytes, status: int = 200) -> Reply:
        reply = self.call(request)
        if reply.status != status:
            raise RuntimeError(f"status {reply.status}: {bytes(reply.body[:300])!r}")
        return reply


def get(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


@dataclass
class Body:
    data: bytes
    json_bytes: int

    def posted(self, path: str = INFER) -> bytes:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nX-Server-Timing: 1\r\n"
        lengths = f"Content-Length: {len(self.data)}\r\n{LENGTH_HEADER}: {self.json_bytes}\r\n\r\n"
        return (head + lengths).encode() + self.data


def cpu_by_thread_name(pid: int) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for task in Path(f"/proc/{pid}/task").iterdir():
        try:
            name, _, rest = (task / "stat").read_text().partition("(")[2].rpartition(")")
        except OSError:  # the thread has just ended
            continue
        ticks = sum(map(int, rest.split()[11:13]))
        seconds[name.removeprefix("convd-")] += ticks / os.sysconf("SC_CLK_TCK")
    return seconds


class Metrics:
    def __init__(self, text: str) -> None:
        self.text = text

    def total(self, name: str, label: str = "") -> float:
        found = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.text, re.MULTILINE)
        return sum(float(value) for labels, value in found if label in labels)


class Server:
    def __init__(self, convd: Path, model: Path, options: Sequence[str]) -> None:
        command = [str(convd), "serve", f"{MODEL}={model}", *options]
        command += ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]
        command += ["--grpc-listen", "127.0.0.1:0"]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.log: list[str] = []
        self._ended = False
        self._news = threading.Condition()
        threading.Thread(target=self._read_log, daemon=True).start()
        try:
            self.port = int(self.await_log(r"ready in .* at http://[\d.]+:(\d+)"))
            self.metrics_port = int(self.await_log(r"health checks at http://[\d.]+:(\d+)"))
            self.grpc_url = self.await_log(r"gRPC at (grpc://[\d.:]+)")
            self.metadata = json.loads(self.fetch(f"/v2/models/{MODEL}"))
            self.config = json.loads(self.fetch(f"/v2/models/{MODEL}/config"))
        except BaseException:
            self.kill()
            raise
        self.url = f"http://127.0.0.1:{self.port}"

    def _read_log(self) -> None:
        for line in self.process.stderr or []:
            with self._news:
                self.log.append(line.strip())
                self._news.notify_all()
        with self._news:
            self._ended = True
            self._news.notify_all()

    def await_log(self, pattern: str, since: int = 0) -> str:
        """The pattern's group in the first line from that one on that has it."""
        with self._news:
            while not (found := re.search(pattern, "\n".join(self.log[since:]))):
                if self._ended:
                    raise RuntimeError("the server ended: " + " | ".join(self.log[-3:]))
                self._news.wait(0.1)
        return found[1]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    close = kill

    def fetch(self, path: str, port: int = 0) -> str:
        client = Client(port or self.port)
        try:
            return str(client.expect(get(path)).body, "utf-8")
        finally:
            client.close()

    def metrics(self) -> Metrics:
        return Metrics(self.fetch("/metrics", self.metrics_port))

    def status(self, key: str) -> int:
        """A number from /proc/PID/status."""
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"^{key}:\s*(\d+)", text, re.MULTILINE)[0])

    def reload(self) -> int:
        """Gives the number of failures."""
        since = len(self.log)
        self.process.send_signal(signal.SIGHUP)
        return int(self.await_log(r"reloaded \(failures: (\d+)", since))

    def infer(self, images: Any) -> Any:
        """All the outputs for a model's sole FP32 input, each with one flat row per image."""
        tensor = {"name": self.metadata["inputs"][0]["name"], "datatype": "FP32"}
        tensor |= {"shape": images.shape, "parameters": {"binary_data_size": images.nbytes}}
        envelope = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})
        body = Body(envelope.encode() + images.tobytes(), len(envelope))
        with closing(Client(self.port)) as client:
            client.socket.settimeout(None)
            values = client.expect(body.posted()).values()
        sizes = [len(images) * math.prod(port["shape"][1:]) for port in self.metadata["outputs"]]
        outputs = numpy.split(values, numpy.cumsum(sizes)[:-1])
        return [output.reshape(len(images), -1) for output in outputs]

    def body(self, datatype: str = "UINT8", rows: int = 1, seed: int = 0) -> Body:
        """Random inputs. It asks for the smallest output, in binary."""
        random = numpy.random.default_rng(seed)
        inputs, tensors = [], b""
        for port in self.metadata["inputs"]:
            shape = [rows, *port["shape"][1:]]
            if datatype == "UINT8":
                # Noise alone would make all images look alike to a network.
                pixels = random.integers(0, 128, shape, numpy.uint8)
                tensor = (
                    pixels + random.integers(0, 128, (*shape[:2], 1, 1), numpy.uint8)
                ).tobytes()
            else:
                tensor = random.standard_normal(shape, numpy.float32).tobytes()
            size = {"binary_data_size": len(tensor)}
            inputs.append(
                {"name": port["name"], "datatype": datatype, "shape": shape, "parameters": size}
            )
            tensors += tensor
        smallest = min(self.metadata["outputs"], key=lambda port: math.prod(port["shape"][1:]))
        outputs = [{"name": smallest["name"], "parameters": {"binary_data": True}}]
        envelope = json.dumps({"inputs": inputs, "outputs": outputs}).encode()
        return Body(envelope + tensors, len(envelope))


class Profile:
    """Where the time went between its creation and describe()."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.metrics = server.metrics()
        self.cpu = cpu_by_thread_name(server.process.pid)
        self.times = os.times()

    def describe(self) -> str:
        times, cpu = os.times(), cpu_by_thread_name(self.server.process.pid)
        metrics = self.server.metrics()

        def grown(name: str, label: str = "") -> float:
            return metrics.total(name, label) - self.metrics.total(name, label)

        requests = max(grown("convd_request_duration_seconds_count"), 1)
        batches = max(grown("convd_batches_total"), 1)
        stages = " ".join(
            f"{stage} {grown('convd_stage_duration_seconds_sum', stage) / requests * 1e3:.3f}"
            for stage in STAGES
        )
        wall_s = times.elapsed - self.times.elapsed
        spent = {name: cpu[name] - self.cpu[name] for name in ("io", "grpc", "worker")}
        spent["server"] = grown("process_cpu_seconds_total")
        spent["generator"] = sum(times[2:4]) - sum(self.times[2:4])
        cores = " ".join(
            f"{name} {s / wall_s:.1f} ({s / requests * 1e6:.0f})" for name, s in spent.items()
        )
        return (
            f"    mean ms: {stages}; {grown('convd_batch_rows_total') / batches:.1f} rows a batch\n"
            f"    cores (us an answer): {cores}"
        )
