"""Runs the convd binary: one command to its end, or a server on a free loopback port."""

import http.client
import json
import os
import re
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "config" / "digits" / "digits.json"
QUICK = ["--precision", "fp32", "--tuning", "heuristic"]  # for tests that are not about kernels
GRPC = ["--grpc-listen", "127.0.0.1:0"]
PATIENCE_S = 180  # only ever spent on a failure
SANITIZER_REPORT = re.compile(r"(Address|Leak|Thread|UndefinedBehavior)Sanitizer|runtime error:")


def assert_no_sanitizer_report(log):
    assert not SANITIZER_REPORT.search(log), log


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        """The body's JSON part, which must be UTF-8."""
        length = int(self.headers.get("Inference-Header-Content-Length", len(self.body)))
        return json.loads(self.body[:length].decode("utf-8"))


class Connection(http.client.HTTPConnection):
    def reply(self):
        response = self.getresponse()
        return Reply(response.status, response.headers, response.read())

    def last_reply(self):
        try:
            return self.reply()
        finally:
            self.close()

    def call(self, method, path, body=None, headers=None):
        self.request(method, path, body, headers or {})
        return self.reply()


class Metrics:
    """One scrape."""

    SAMPLE = re.compile(r"^(\w+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)
    LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')

    def __init__(self, text):
        self.text = text
        self.samples = [
            (name, dict(self.LABEL.findall(labels)), float(value))
            for name, labels, value in self.SAMPLE.findall(text)
        ]

    def series(self, name, **wanted):
        """(labels, value) of each sample of that name that has the wanted labels."""
        return [
            (labels, value)
            for sample, labels, value in self.samples
            if sample == name and wanted.items() <= labels.items()
        ]

    def total(self, name, **wanted):
        return sum(value for _, value in self.series(name, **wanted))


class Server:
    """A running `convd serve`. Leaving its `with` block stops it and checks that it ended well."""

    def __init__(self, command, environment, before=None):
        self.process = subprocess.Popen(
            command,
            env=environment,
            preexec_fn=before,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        self.address = None  # "127.0.0.1:PORT"
        self.expected_status = 0
        self._lines = []
        self._ended = False
        self._news = threading.Condition()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self):
        for line in self.process.stderr:
            with self._news:
                self._lines.append(line)
                self._news.notify_all()
        with self._news:
            self._ended = True
            self._news.notify_all()

    @property
    def log(self):
        return "".join(self._lines)

    @property
    def url(self):
        return f"http://{self.address}"

    @property
    def grpc_address(self):
        return self.wait_for_log(r"gRPC at grpcs?://([^\s\x22]+)")[1]

    def wait_for_log(self, pattern, patience_s=PATIENCE_S):
        def find():
            return re.search(pattern, self.log, re.MULTILINE)

        with self._news:
            self._news.wait_for(lambda: find() or self._ended, patience_s)
        assert find(), f"convd never logged {pattern!r}:\n{self.log}"
        return find()

    def wait_until_listening(self, patience_s=PATIENCE_S):
        self.address = self.wait_for_log(r"listening on https?://([^\s\x22]+)", patience_s)[1]

    def wait_until_ready(self):
        self.wait_for_log(r'(^convd: |"message":")ready\b')

    def connect(self):
        return Connection(self.address, timeout=PATIENCE_S)

    def call(self, method, path, body=None, headers=None):
        """One request on a connection of its own."""
        connection = self.connect()
        try:
            return connection.call(method, path, body, headers)
        finally:
            connection.close()

    def get(self, path):
        return self.call("GET", path)

    def metrics(self):
        reply = self.get("/metrics")
        assert reply.status == 200, reply.body
        return Metrics(reply.body.decode("utf-8"))

    def reload(self):
        """Sends SIGHUP, waits for the reload, and gives its number of failures."""

        def results():
            return re.findall(r"reloaded \(failures: (\d+)", self.log)

        before = len(results())
        self.process.send_signal(signal.SIGHUP)
        with self._news:
            self._news.wait_for(lambda: len(results()) > before or self._ended, PATIENCE_S)
        return int(results()[before])

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)

    def wait(self):
        """Waits for the end, which must have expected_status and no sanitizer report."""
        try:
            self.process.wait(PATIENCE_S)
        finally:
            self.kill()
        assert_no_sanitizer_report(self.log)
        status = self.process.returncode
        assert status == self.expected_status, f"exit {status}: {self.log}"

    def stop(self):
        self.terminate()
        self.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._reader.join(PATIENCE_S)
        self.process.stderr.close()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.kill()
            print(self.log)
        else:
            self.stop()


@dataclass
class Convd:
    """The binary under test. The device reaches it as CONVD_DEVICE and the default cache lies under
    cache_home, so flags override both. dataclasses.replace gives one with another cache_home."""

    binary: Path
    device: str
    cache_home: Path

    def environment(self, extra=None):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("CONVD_")}
        ours = {"XDG_CACHE_HOME": str(self.cache_home), "CONVD_DEVICE": self.device}
        return {k: v for k, v in (inherited | ours | (extra or {})).items() if v is not None}

    def run(self, *arguments, status=0, env=None, cwd=None):
        """Runs a command to its end and checks its exit status, unless status is None.
        env adds variables, or removes those that it maps to None."""
        done = subprocess.run(
            [self.binary, *map(str, arguments)],
            env=self.environment(env),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=PATIENCE_S,
            check=False,
        )
        assert_no_sanitizer_report(done.stderr)
        assert status is None or done.returncode == status, f"exit {done.returncode}: {done.stderr}"
        return done

    def serve(self, *arguments, ready=True, env=None, before=None, listen="127.0.0.1:0"):
        """Starts a server and waits until it is ready, or only until it listens.
        `before` is called in the new process."""
        command = [self.binary, "serve", *map(str, arguments), "--listen", listen]
        server = Server(command, self.environment(env), before)
        try:
            server.wait_until_listening()
            if ready:
                server.wait_until_ready()
        except BaseException:
            server.kill()
            raise
        return server


def query(path, *statements):
    """Runs SQL on a cache, and gives the last statement's rows."""
    with closing(sqlite3.connect(path)) as cache, cache:
        return [cache.execute(statement).fetchall() for statement in statements][-1]


def confirm(path):
    """Makes a cache firm, which a busy test machine may have left provisional."""
    query(path, "UPDATE results SET provisional = 0", "UPDATE plans SET provisional = 0")


def wait_until(condition, what):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.005)
    return result
