"""deploy/kubernetes without a cluster: the schemas, and the containers' commands as processes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import readme
import tritonclient.grpc
from harness import ROOT
from releases import ask_over_grpc, publish, write_release

pytestmark = pytest.mark.rollout

KUBERNETES_VERSIONS = ["1.28", "1.34"]


def resources(name):
    import yaml

    tool = ["kustomize", "build"] if shutil.which("kustomize") else ["kubectl", "kustomize"]
    if not shutil.which(tool[0]):
        pytest.skip("skipped: neither kustomize nor kubectl is installed")
    text = subprocess.check_output([*tool, ROOT / "deploy" / "kubernetes" / name])
    return list(yaml.safe_load_all(text))


def build(name):
    """The first resource of each kind."""
    return {resource["kind"]: resource for resource in reversed(resources(name))}


def pod(resource):
    return resource["spec"]["template"]["spec"]


def test_the_kserve_resources_fit_their_schemas():
    given = json.dumps(resources("kserve") + resources("kserve-grpc"))
    check = [sys.executable, Path(__file__).with_name("kserve_schema.py")]
    subprocess.run(check, input=given, text=True, check=True)


@pytest.mark.parametrize("name", ["base", "l4"])
def test_every_resource_fits_its_schema(name):
    import kubernetes_validate
    from cloudcoil.models.prometheus_operator.v1 import ServiceMonitor

    for resource in resources(name):
        if resource["kind"] == "ServiceMonitor":  # the round trip drops a key that the schema lacks
            parsed = ServiceMonitor.model_validate(resource)
            assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == resource
        else:
            for version in KUBERNETES_VERSIONS:
                assert kubernetes_validate.validate(resource, version, strict=True)


@pytest.mark.parametrize(("name", "gpu", "suffix"), [("base", "h100", ""), ("l4", "l4", "-l4")])
def test_the_resources_agree_with_each_other(name, gpu, suffix):
    base, own = build("base"), build(name)
    job, deployment, settings = own["Job"], own["Deployment"], own["ConfigMap"]
    assert job["metadata"]["name"] == f"convd-tune-{settings['data']['RELEASE']}{suffix}"
    assert settings["data"]["GPU"] == gpu
    assert pod(job)["nodeSelector"] == pod(deployment)["nodeSelector"]
    runtime = build("kserve")["ServingRuntime"]["spec"]
    assert pod(job)["tolerations"] == pod(deployment)["tolerations"] == runtime["tolerations"]
    assert gpu.upper() in pod(job)["nodeSelector"]["nvidia.com/gpu.product"]
    (tuner,), (server,) = pod(job)["containers"], pod(deployment)["containers"]
    assert tuner["image"] == server["image"] != "convd"
    shared = [{"configMapRef": {"name": settings["metadata"]["name"]}}]
    assert tuner["envFrom"] == server["envFrom"] == shared

    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert labels["gpu"] == gpu
    assert own["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert own["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"] == f"convd{suffix}"
    assert (
        ("Service" in own)
        == ("ServiceMonitor" in own)
        == ("NetworkPolicy" in own)
        == (name == "base")
    )
    selector = base["Service"]["spec"]["selector"].items()
    assert selector <= labels.items()
    assert not selector <= job["spec"]["template"]["metadata"]["labels"].items()
    waits = re.findall(r"--(?:grace-period|drain-timeout)=(\d+)s", " ".join(server["args"]))
    assert len(waits) == 2
    assert sum(map(int, waits)) < pod(deployment)["terminationGracePeriodSeconds"]


def test_each_port_is_the_one_that_the_container_listens_on():
    def listening(container):
        found = re.findall(r"--(?:(\w+)-)?listen=\S+:(\d+)", " ".join(container["args"]))
        return {kind or "http": int(port) for kind, port in found}

    (server,) = pod(build("base")["Deployment"])["containers"]
    assert {port["name"]: port["containerPort"] for port in server["ports"]} == listening(server)
    for name, kind, probe in (("kserve", "http", "httpGet"), ("kserve-grpc", "grpc", "grpc")):
        (runtime,) = build(name)["ServingRuntime"]["spec"]["containers"]
        (port,) = runtime["ports"]
        assert port["containerPort"] == listening(runtime)[kind]
        assert port["containerPort"] == runtime["readinessProbe"][probe]["port"]


def test_what_the_job_publishes_starts_both_kinds_of_server(convd, tmp_path):
    base = build("base")
    variables = base["ConfigMap"]["data"]
    (runtime,) = build("kserve")["ServingRuntime"]["spec"]["containers"]
    assert {item["name"]: item["value"] for item in runtime["env"]}.items() <= variables.items()
    variables |= {"CONVD_PRECISION": "fp32", "CONVD_MAX_BATCH": "2"}  # for a CPU
    release = write_release(tmp_path / variables["RELEASE"], 1)

    def arguments(container):
        text = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], " ".join(container["args"]))
        text = text.replace("/store", str(tmp_path)).replace("/mnt/models", str(release))
        return re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", text).split()

    publish(convd, *arguments(pod(base["Job"])["containers"][0]), env=variables)
    for container in (pod(base["Deployment"])["containers"][0], runtime):
        command = [convd.binary, *arguments(container), "--grace-period=0"]
        with readme.start(command, convd.environment(variables)) as server:
            probes = [value for key, value in container.items() if key.endswith("Probe")]
            assert {server.get(probe["httpGet"]["path"]).status for probe in probes} == {200}
            assert server.metrics().series("convd_plan_info", source="cache")
            with tritonclient.grpc.InferenceServerClient(server.grpc_address) as client:
                assert ask_over_grpc(client) == "1"
        assert '"level":"warning"' not in server.log
