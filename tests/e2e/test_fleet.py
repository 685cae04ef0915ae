"""The rehearsal of a rollout: three frozen replicas behind HAProxy, watched by Prometheus, are
upgraded one by one under load and then rolled back. It runs deploy/'s own configurations."""

import collections
import itertools
import json
import math
import os
import re
import shutil
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest
import readme
import tritonclient.grpc
from harness import DIGITS, PATIENCE_S, ROOT, Connection
from releases import ask_over_grpc, publish, write_release
from servers import eventually, free_addresses, running
from wire import infer_path

pytestmark = pytest.mark.rollout

OPTIONS = ["--precision", "fp32", "--max-batch", "4", "--threads", "1"]
REQUEST = (DIGITS.parent / "request.json").read_bytes()
CALLERS = 6


def get(address, path):
    """None if nothing listens yet."""
    with suppress(ConnectionError), closing(Connection(address, timeout=PATIENCE_S)) as connection:
        return connection.call("GET", path)


class Replica:
    def __init__(self, convd):
        self.convd, self.server = convd, None
        self.address, self.grpc_address, self.metrics_address = free_addresses(3)

    def start(self, release):
        """Without root's powers, so that the release's folder is read-only in earnest."""
        confined = [sys.executable, Path(__file__).with_name("confined.py"), "-1"]
        frozen = ["--cache", release / "device.db", "--tuning", "frozen", "--grace-period", "3s"]
        ports = ["--listen", self.address, "--metrics-listen", self.metrics_address]
        ports += ["--grpc-listen", self.grpc_address]
        command = [*confined, self.convd.binary, "serve", release, *OPTIONS, *frozen, *ports]
        self.server = readme.start(command, self.convd.environment())

    def plan(self):
        metrics = self.server.metrics()
        assert metrics.series("convd_tuning_races_total") == [({}, 0)]
        ((labels, _),) = metrics.series("convd_plan_info", source="cache")
        return labels["version"], labels["plan_hash"]

    def answered(self):
        return self.server.metrics().total("convd_requests_total", code="200")


class Load:
    """Callers who keep their connections, and never try again."""

    def __init__(self, address):
        self.outcomes, self.stopping = [], False
        self.threads = [threading.Thread(target=self.call, args=[address]) for _ in range(CALLERS)]

    def connect(self, address):
        return Connection(address, timeout=PATIENCE_S)

    def ask(self, connection):
        """Gives the version that answered."""
        try:
            reply = connection.call("POST", infer_path("digits"), REQUEST)
        except Exception:
            connection.close()  # so that the next call opens another
            raise
        assert reply.status == 200, reply.body
        readme.assert_says_six(reply.body)
        return reply.json()["model_version"]

    def call(self, address):
        with closing(self.connect(address)) as connection:
            while not self.stopping:
                try:
                    self.outcomes.append(f"version {self.ask(connection)}")
                except Exception as failure:
                    self.outcomes.append(f"{type(failure).__name__}: {failure}")
                time.sleep(0.02)

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping = True
        for thread in self.threads:
            thread.join()


class GrpcLoad(Load):
    def connect(self, address):
        return tritonclient.grpc.InferenceServerClient(
            address, channel_args=[("grpc.enable_retries", 0)]
        )

    def ask(self, connection):
        return ask_over_grpc(connection)


class Prometheus:
    def __init__(self, folder):
        self.folder = shutil.copytree(ROOT / "deploy" / "prometheus", folder)
        (self.address,) = free_addresses(1)

    def run(self, targets):
        config = self.folder / "prometheus.yml"
        config.write_text(config.read_text().replace("15s", "1s"))
        (self.folder / "targets.yml").write_text(json.dumps([{"targets": targets}]))
        places = [f"--config.file={config}", f"--storage.tsdb.path={self.folder}/data"]
        listen = f"--web.listen-address={self.address}"
        return running("prometheus", *places, listen, "--log.level=warn")

    def query(self, expression):
        """Its values that are numbers, by their labels."""
        reply = get(self.address, "/api/v1/query?" + urlencode({"query": expression}))
        if not reply or reply.status == 503:
            return {}
        assert reply.status == 200, (expression, reply.body)
        found = {str(r["metric"]): float(r["value"][1]) for r in reply.json()["data"]["result"]}
        return {labels: value for labels, value in found.items() if math.isfinite(value)}

    def value(self, expression):
        return next(iter(self.query(expression).values()), None)


def haproxy(folder, front, grpc_front, replicas):
    """Without its retries, which would hide a request that a stopping replica lost."""
    config = (ROOT / "deploy" / "haproxy" / "haproxy.cfg").read_text()
    assert "retries 2" in config
    (folder / "haproxy.cfg").write_text(config.replace("retries 2", "retries 0"))
    addresses = {f"REPLICA_{i}": replica.address for i, replica in enumerate(replicas, 1)}
    addresses |= {f"GRPC_REPLICA_{i}": r.grpc_address for i, r in enumerate(replicas, 1)}
    environment = os.environ | addresses | {"FRONT": front, "GRPC_FRONT": grpc_front}
    return running("haproxy", "-db", "-n", "100", "-f", folder / "haproxy.cfg", env=environment)


@pytest.mark.parametrize(("public", "status"), [(False, 403), (True, 200)])
def test_only_a_public_front_may_be_called_by_any_name(digits_server, tmp_path, public, status):
    """The public one is on loopback too, but its configuration takes another address for that."""
    config = (ROOT / "deploy" / "haproxy" / "haproxy.cfg").read_text()
    assert "dst 127.0.0.0/8" in config
    path = tmp_path / "haproxy.cfg"
    path.write_text(config.replace("127.0.0.0/8", "127.9.9.9") if public else config)
    front, grpc_front = free_addresses(2)
    addresses = {f"REPLICA_{i}": digits_server.address for i in (1, 2, 3)}
    addresses |= {"FRONT": front, "GRPC_FRONT": grpc_front}
    with running("haproxy", "-db", "-n", "100", "-f", path, env=os.environ | addresses):
        eventually(lambda: get(front, "/v2/health/ready"), "HAProxy listens")
        with closing(Connection(front)) as connection:
            assert connection.call("GET", "/v2", None, {"Host": "convd.example"}).status == status
            own = {"Origin": f"http://{front}", "X-Convd-Page": "1"}
            assert connection.call("POST", "/v2/repository/index", None, own).status == 200
            assert connection.call("GET", "/v2", None, {"Origin": "http://a.example"}).status == 403


def merged_p99(replicas):
    """As Prometheus defines it: linear within the bucket that holds the rank."""
    counts = collections.Counter({0.0: 0})
    for replica in replicas:
        for labels, n in replica.server.metrics().series("convd_request_duration_seconds_bucket"):
            counts[float(labels["le"])] += n
    rank = 0.99 * counts[math.inf]
    low, high = next(pair for pair in itertools.pairwise(sorted(counts)) if counts[pair[1]] >= rank)
    return low + (high - low) * (rank - counts[low]) / (counts[high] - counts[low])


def test_an_upgrade_and_a_rollback_lose_no_request(convd, tmp_path):
    old, new = (write_release(tmp_path / f"r{version}", version) for version in (1, 2))
    plans, exports = {}, {}
    for version, release in (("1", old), ("2", new)):
        checked = publish(convd, release / "device.db", release, *OPTIONS, "--json").stdout
        plans[release] = (version, json.loads(checked)[0]["plan_hash"])
        exports[release] = (release / "device.db").read_bytes()
        release.chmod(0o555)
    assert plans[old][1] != plans[new][1]

    replicas = [Replica(convd) for _ in range(3)]
    front, grpc_front = free_addresses(2)
    prometheus = Prometheus(tmp_path / "prometheus")
    with ExitStack() as stack:
        for replica in replicas:
            replica.start(old)
            stack.callback(lambda replica=replica: replica.server.kill())
        stack.enter_context(haproxy(tmp_path, front, grpc_front, replicas))
        stack.enter_context(prometheus.run([replica.metrics_address for replica in replicas]))
        eventually(lambda: get(front, "/v2/health/ready"), "HAProxy listens")
        eventually(lambda: prometheus.value("sum(up)") == 3, "Prometheus scrapes")

        with GrpcLoad(grpc_front):
            eventually(lambda: all(r.answered() for r in replicas), "gRPC reaches every replica")
        with Load(front) as load, GrpcLoad(grpc_front) as grpc_load:
            for before, after in ((old, new), (new, old)):
                for replica in replicas:
                    eventually(replica.answered, "the replica has traffic")
                    assert replica.plan() == plans[before]
                    replica.server.stop()
                    replica.start(after)
                    eventually(lambda r=replica: r.answered() > 20, "it has traffic again")
                assert [replica.plan() for replica in replicas] == [plans[after]] * 3
        outcomes = [dict(collections.Counter(one.outcomes)) for one in (load, grpc_load)]
        assert set(outcomes[0]) == set(outcomes[1]) == {"version 1", "version 2"}, outcomes

        answered = sum(replica.answered() for replica in replicas)
        timed = "sum(convd_request_duration_seconds_count)"
        eventually(lambda: prometheus.value(timed) == answered, "the last request is scraped")
        buckets = "sum by (le) (convd_request_duration_seconds_bucket)"
        p99 = prometheus.value(f"histogram_quantile(0.99, {buckets})")
        assert p99 == pytest.approx(merged_p99(replicas))
        whole_p99 = prometheus.value("model:convd_request_duration_seconds:p99_5m")
        assert whole_p99 > 0
        assert prometheus.value("max(max_over_time(convd_tuning_races_total[1h]))") == 0
        assert not prometheus.query('count_over_time(ALERTS{alertstate="firing"}[1h])')
        print(f"{outcomes}; p99 {whole_p99 * 1e3:.2f} ms; since the rollback {p99 * 1e3:.2f}")

    for release, export in exports.items():
        assert (release / "device.db").read_bytes() == export
        assert sorted(os.listdir(release)) == ["device.db", "digits"]


def test_every_panel_and_rule_has_data(gpu, tmp_path):
    import yaml

    dashboard = json.loads((ROOT / "deploy" / "grafana" / "convd.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((.*), (.*)\)", variable["query"]).groups()
        queries.append(f'{metric}{{{label}!=""}}')
    adapter = yaml.safe_load((ROOT / "deploy/kubernetes/prometheus-adapter.yaml").read_text())
    queries.append(adapter["rules"]["custom"][0]["metricsQuery"])
    prometheus = Prometheus(tmp_path / "prometheus")
    for name in ("records.yml", "triton.yml"):
        queries += re.findall(r"record: (\S+)", (prometheus.folder / name).read_text())
    queries.remove("nv_gpu_power_usage")  # the fake GPU has no such sensor
    blanks = {"$model": ".*", "$instance": ".*", "$__rate_interval": "1m"}
    blanks |= {"<<.GroupBy>>": "instance", "<<.LabelMatchers>>": 'job="convd"'}

    with gpu.serve() as server, prometheus.run([server.address]), Load(server.address):
        eventually(lambda: prometheus.value("up"), "Prometheus scrapes")
        server.call("POST", infer_path("digits"), b"a refusal, for its panel")
        for query in queries:
            for blank, value in blanks.items():
                query = query.replace(blank, value)
            eventually(lambda query=query: prometheus.query(query), f"{query} has data")
        assert not prometheus.query("convd_layer_algorithm_info")
    print(f"{len(queries)} queries")
