"""deploy/kubernetes on a real control plane, under the restricted Pod Security level. The commands
are those of docs/rollout.md."""

import itertools
import re
import shutil

import pytest
import readme
from cluster import PROGRAMS, Cluster, control_plane
from harness import ROOT
from servers import eventually

pytestmark = pytest.mark.rollout

MANIFESTS = ROOT / "deploy" / "kubernetes"
PRODUCTS = {"h100": "NVIDIA-H100-80GB-HBM3", "l4": "NVIDIA-L4"}
REPLICAS = 2  # the autoscaler's minimum
ADDRESSES = (f"198.51.100.{n}" for n in itertools.count(1))  # for documentation; never contacted


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Each type of GPU has one node, with one GPU more than its replicas need."""
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        pytest.skip(f"skipped: {', '.join(missing)} must be installed")
    with control_plane(tmp_path_factory.mktemp("cluster")) as plane:
        plane.define("monitoring.coreos.com", "v1", "ServiceMonitor")
        plane.define("serving.kserve.io", "v1alpha1", "ServingRuntime")
        plane.define("serving.kserve.io", "v1beta1", "InferenceService")
        room = {"cpu": "64", "memory": "256Gi", "pods": "99", "nvidia.com/gpu": REPLICAS + 1}
        for gpu, product in PRODUCTS.items():
            labels = {"nvidia.com/gpu.product": product, "kubernetes.io/hostname": gpu}
            spec = {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}
            metadata = {"name": gpu, "labels": labels}
            plane.create("v1", "Node", metadata, spec=spec, status={"capacity": room})
        yield plane


@pytest.fixture
def cluster(plane):
    """A restricted namespace with the claim that the manifests expect."""
    name = f"test-{len(plane.get('persistentvolumes'))}"
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    plane.create("v1", "Namespace", {"name": name, "labels": labels})
    cluster = Cluster(plane.config, name)
    size, shared = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"]}
    volume = shared | {"capacity": size, "hostPath": {"path": "/store"}}
    cluster.create("v1", "PersistentVolume", {"name": name}, spec=volume)
    claim = shared | {"resources": {"requests": size}, "volumeName": name}
    cluster.create("v1", "PersistentVolumeClaim", {"name": "convd-store"}, spec=claim)
    eventually(lambda: cluster.get("serviceaccounts"), "the namespace can have Pods")
    yield cluster
    cluster.kubectl("delete deployments,replicasets,jobs --all")
    cluster.remove_pods("--all")


def pods(cluster, component, gpu="h100"):
    return cluster.get(f"pods -l app.kubernetes.io/component={component},gpu={gpu}")


def is_ready(pod):
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


def command_line(cluster, pod):
    """As a kubelet would expand it, from the ConfigMap that the Pod names."""
    (container,) = pod["spec"]["containers"]
    values = cluster.get(f"configmap {container['envFrom'][0]['configMapRef']['name']}")["data"]
    words = [container["image"], *container.get("command", []), *container["args"]]
    return re.sub(r"\$\((\w+)\)", lambda name: values[name[1]], " ".join(words))


def endpoints(cluster, service):
    """The Pod and the port behind each of a Service's ports, for the Pods that are ready."""
    return {
        (endpoint["targetRef"]["name"], port["name"], port["port"])
        for part in cluster.get(f"endpointslices -l kubernetes.io/service-name={service}")
        for endpoint in part["endpoints"] or []
        for port in part["ports"]
        if endpoint["conditions"]["ready"]
    }


def run_replicas(cluster, gpu, name):
    """Stands in for the kubelet until the Deployment has settled. Gives the fewest replicas that
    were ready meanwhile."""
    ready_counts = []

    def step():
        deployment, found = cluster.get(f"deployment {name}"), pods(cluster, "server", gpu)
        ready_counts.append(sum(map(is_ready, found)))
        for pod in found:
            if "deletionTimestamp" in pod["metadata"]:
                cluster.remove_pods(pod["metadata"]["name"])
            elif "nodeName" in pod["spec"] and not is_ready(pod):
                long_ago = "2020-01-01T00:00:00Z"  # which spares the wait for minReadySeconds
                ready = {"type": "Ready", "status": "True", "lastTransitionTime": long_ago}
                cluster.report(pod, phase="Running", podIP=next(ADDRESSES), conditions=[ready])
        status = deployment["status"]
        counts = {status.get(key) for key in ("replicas", "updatedReplicas", "availableReplicas")}
        current = status.get("observedGeneration") == deployment["metadata"]["generation"]
        return current and counts == {REPLICAS} and len(found) == REPLICAS

    eventually(step, f"{name} has settled")
    return min(ready_counts)


def assert_serves(cluster, release, gpu="h100", tag="0.2.0"):
    found = pods(cluster, "server", gpu)
    assert [pod["spec"]["nodeName"] for pod in found] == [gpu] * REPLICAS
    wanted = f":{tag}-slim serve /store/{release} --cache=/store/{release}/{gpu}.db --tuning=frozen"
    assert all(wanted in command_line(cluster, pod) for pod in found)


def assert_services_reach_the_replicas(cluster):
    names = [pod["metadata"]["name"] for gpu in PRODUCTS for pod in pods(cluster, "server", gpu)]
    ports = {"http": 8000, "grpc": 8001, "metrics": 8002}
    for service, offered in (("convd", ports), ("convd-replicas", ["grpc"])):
        wanted = {(name, port, ports[port]) for name in names for port in offered}
        eventually(lambda s=service, w=wanted: endpoints(cluster, s) == w, f"{service} is whole")


def roll_out(cluster, folder, release, gpu="h100"):
    """Follows the manual. Gives the fewest replicas that were ready meanwhile."""
    suffix = "" if gpu == "h100" else f"-{gpu}"
    tune, wait, serve, status = (
        line.removeprefix("kubectl ")
        .replace("deploy/kubernetes/base", str(folder))
        .replace("tune-r1", f"tune-{release}{suffix}")
        .replace("deployment/convd", f"deployment/convd{suffix}")
        for line in readme.commands(ROOT / "docs" / "rollout.md", "kubectl apply")
    )
    before = pods(cluster, "server", gpu)
    cluster.kubectl(tune)
    assert [policy["metadata"]["name"] for policy in cluster.get("networkpolicies")] == ["convd"]
    placed = f"pods -l job-name=convd-tune-{release}{suffix} --field-selector spec.nodeName={gpu}"
    (tuner,) = eventually(lambda: cluster.get(placed), "the Job's Pod has a GPU")
    published = f" convd-publish /store/{release}/{gpu}.db /store/{release}"
    assert command_line(cluster, tuner).endswith(published)
    assert pods(cluster, "server", gpu) == before
    cluster.report(tuner, phase="Succeeded")
    cluster.kubectl(wait)
    cluster.kubectl(serve)
    fewest = run_replicas(cluster, gpu, f"convd{suffix}")
    cluster.kubectl(status)
    return fewest


def edited(folder, changes):
    shutil.copytree(MANIFESTS / "base", folder)
    text = (folder / "kustomization.yaml").read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    (folder / "kustomization.yaml").write_text(text)
    return folder


def test_an_upgrade_and_a_rollback_keep_every_replica(cluster, tmp_path):
    roll_out(cluster, MANIFESTS / "base", "r1")
    assert_serves(cluster, "r1")

    # Other options need another export, so the old release's Job must refuse them.
    careless = edited(tmp_path / "careless", {"MAX_BATCH=64": "MAX_BATCH=32"})
    assert "immutable" in cluster.attempt(f"apply -k {careless} --dry-run=server").stderr

    newer = edited(tmp_path / "r2", {"RELEASE=r1": "RELEASE=r2", "0.2.0-slim": "9.9.9-slim"})
    assert roll_out(cluster, newer, "r2") == REPLICAS
    assert_serves(cluster, "r2", tag="9.9.9")
    assert_services_reach_the_replicas(cluster)

    cluster.kubectl("rollout undo deployment/convd")
    assert run_replicas(cluster, "h100", "convd") == REPLICAS
    assert_serves(cluster, "r1")
    assert_services_reach_the_replicas(cluster)

    allowed = "poddisruptionbudget convd"
    eventually(lambda: cluster.get(allowed)["status"]["disruptionsAllowed"] == 1, "one may go")


def admitted(cluster, port, namespace, labels):
    """The NetworkPolicy's verdict on a Pod of that namespace, since no network plugin is here."""
    spec = cluster.get("networkpolicy convd")["spec"]
    assert spec["policyTypes"] == ["Ingress"]
    labels = labels | {"kubernetes.io/metadata.name": namespace}

    def matches(peer):
        if peer == {"podSelector": {}}:
            return namespace == cluster.namespace
        return peer["namespaceSelector"]["matchLabels"].items() <= labels.items()

    rules = [rule for rule in spec["ingress"] if port in {one["port"] for one in rule["ports"]}]
    return any(matches(peer) for rule in rules for peer in rule["from"])


def test_two_types_of_gpu_share_the_services_and_the_network_policy(cluster):
    for gpu, folder in (("h100", "base"), ("l4", "l4")):
        roll_out(cluster, MANIFESTS / folder, "r1", gpu)
    for gpu in PRODUCTS:
        assert_serves(cluster, "r1", gpu)
    assert_services_reach_the_replicas(cluster)

    selector = cluster.get("networkpolicy convd")["spec"]["podSelector"]["matchLabels"]
    every = cluster.get("pods")
    assert all(selector.items() <= pod["metadata"]["labels"].items() for pod in every)
    ports = [port["name"] for port in pods(cluster, "server")[0]["spec"]["containers"][0]["ports"]]
    for namespace, labels, wanted in [
        (cluster.namespace, {}, ["http", "grpc", "metrics"]),
        ("shop", {"convd-client": "true"}, ["http", "grpc"]),
        ("monitoring", {}, ["metrics"]),
        ("shop", {}, []),
    ]:
        assert [port for port in ports if admitted(cluster, port, namespace, labels)] == wanted


@pytest.mark.parametrize("name", ["kserve", "kserve-grpc"])
def test_the_container_of_a_kserve_runtime_is_admitted(cluster, name):
    """KServe's controller is not here, so the test makes the Pod."""
    cluster.kubectl(f"apply -k {MANIFESTS / name}")
    (service,) = cluster.get("inferenceservices")
    model = service["spec"]["predictor"]["model"]
    runtime = cluster.get(f"servingruntime {model['runtime']}")["spec"]
    assert model["protocolVersion"] in runtime["protocolVersions"]
    spec = {key: runtime[key] for key in ("containers", "tolerations")}
    cluster.create("v1", "Pod", {"name": "predictor"}, spec=spec)

    del spec["containers"][0]["securityContext"]["seccompProfile"]
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        cluster.create("v1", "Pod", {"name": "unconfined"}, spec=spec)
