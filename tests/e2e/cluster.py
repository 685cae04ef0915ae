"""A Kubernetes control plane on loopback: etcd, the API server, the controller manager and the
scheduler. No kubelet runs, so the tests report on their Pods themselves."""

import json
import secrets
import shlex
import subprocess
from contextlib import ExitStack, contextmanager

from harness import PATIENCE_S, ROOT
from servers import eventually, free_addresses, running

PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"]


class Cluster:
    def __init__(self, config, namespace="default"):
        self.config, self.namespace = config, namespace

    def attempt(self, line, given=None):
        """Runs kubectl, which knows of no cluster but this one."""
        own = [f"--kubeconfig={self.config}", f"--cache-dir={self.config.parent}/cache"]
        command = ["kubectl", *own, f"--namespace={self.namespace}", *shlex.split(line)]
        text = given and json.dumps(given)
        return subprocess.run(
            command, input=text, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE_S
        )

    def kubectl(self, line, given=None):
        """A warning fails too, since that is how Pod Security objects to a Job or a Deployment."""
        done = self.attempt(line, given)
        assert done.returncode == 0 and "Warning" not in done.stderr, f"{line}\n{done.stderr}"
        return done.stdout

    def create(self, version, kind, metadata, **members):
        resource = {"apiVersion": version, "kind": kind, "metadata": metadata, **members}
        self.kubectl("create -f -", resource)

    def get(self, what):
        found = json.loads(self.kubectl(f"get {what} -o json"))
        return found.get("items", found)

    def report(self, pod, **status):
        patch = shlex.quote(json.dumps({"status": status}))
        self.kubectl(f"patch pod {pod['metadata']['name']} --subresource=status -p {patch}")

    def remove_pods(self, which):
        """At once, as a kubelet does when the containers have ended."""
        self.attempt(f"delete pods {which} --force --ignore-not-found").check_returncode()

    def define(self, group, version, kind):
        """An operator's resource without its schema, which test_kubernetes.py checks instead."""
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        spec = {"group": group, "scope": "Namespaced", "names": names}
        spec["versions"] = [served | {"schema": {"openAPIV3Schema": schema}}]
        name = f"{names['plural']}.{group}"
        self.create(
            "apiextensions.k8s.io/v1", "CustomResourceDefinition", {"name": name}, spec=spec
        )
        eventually(lambda: self.attempt(f"get {name}").returncode == 0, f"{name} is served")


def write_config(folder, address, token):
    server = {"server": f"https://{address}", "certificate-authority": "apiserver.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"


@contextmanager
def control_plane(folder):
    """Each program's log is kept in the folder."""
    store, peer, api = free_addresses(3)
    token = secrets.token_hex()
    (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key"], check=True)
    cluster = Cluster(write_config(folder, api, token))

    with ExitStack() as stack:

        def start(program, options):
            log = stack.enter_context((folder / f"{program}.log").open("w"))
            command = [program, *options.split()]
            return stack.enter_context(running(*command, cwd=folder, stdout=log, stderr=log))

        start(
            "etcd",
            f"""--listen-client-urls=http://{store} --advertise-client-urls=http://{store}
            --listen-peer-urls=http://{peer} --initial-advertise-peer-urls=http://{peer}
            --initial-cluster=default=http://{peer} --unsafe-no-fsync""",
        )
        # Without kubelets, the nodes would be tainted as not ready, and then as unreachable.
        server = start(
            "kube-apiserver",
            f"""--etcd-servers=http://{store} --cert-dir=. --secure-port={api.split(":")[1]}
            --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --token-auth-file=tokens --authorization-mode=RBAC --service-account-issuer=test
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
            --service-cluster-ip-range=192.0.2.0/25
            --disable-admission-plugins=TaintNodesByCondition""",
        )

        def is_ready():
            assert server.poll() is None, (folder / "kube-apiserver.log").read_text()[-3000:]
            return cluster.attempt("get --raw /readyz").returncode == 0

        eventually(is_ready, "the API server is ready")
        client = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false"
        start(
            "kube-controller-manager",
            f"{client} --controllers=*,-nodelifecycle --flex-volume-plugin-dir=plugins",
        )
        start("kube-scheduler", client)
        yield cluster
