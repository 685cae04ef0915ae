"""The Dockerfile, built by buildah over a bare Debian 12, and served from. It needs no container
engine and no registry."""

import json
import os
import re
import shlex
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from string import Template

import pytest
import readme
import tritonclient.grpc
from harness import PATIENCE_S, ROOT
from releases import ask_over_grpc, assert_serves_digits
from roots import PATH, Root
from servers import free_addresses

pytestmark = pytest.mark.rollout

# Like the image's own addresses, but on free ports.
PORTS = {"CONVD_LISTEN": "0.0.0.0:0", "CONVD_GRPC_LISTEN": "0.0.0.0:0"}


class Buildah:
    """With a store of its own, so that it leaves the machine's images alone."""

    def __init__(self, folder):
        store = [f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=vfs"]
        self.program = ["buildah", *store]

    def __call__(self, *arguments):
        done = subprocess.run([*self.program, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, f"{arguments}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        return done.stdout.strip()


class Container:
    def __init__(self, buildah, image):
        self.buildah = buildah
        self.name = buildah("from", "--pull-never", image)
        self.path = Path(buildah("mount", self.name))
        self.config = json.loads(buildah("inspect", "--type=image", image))["Docker"]["config"]
        self.start = [*self.config["Entrypoint"], *self.config["Cmd"]]

    def command(self, *arguments, **variables):
        given = [f"--env={name}={value}" for name, value in variables.items()]
        run = ["run", "--isolation=chroot", "--cap-drop=all", *given]
        return [*self.buildah.program, *run, self.name, "--", *arguments]

    def run(self, *arguments, **variables):
        command = self.command(*arguments, **variables)
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)

    @contextmanager
    def serve(self, *options, **variables):
        """buildah kills its command on SIGTERM, so the signal goes to convd itself."""
        with readme.start(self.command(*self.start, *options, **variables)) as server:
            yield server
            pid = server.process.pid
            while Path(f"/proc/{pid}/comm").read_text() != "convd\n":
                pid = int(subprocess.check_output(["pgrep", f"--parent={pid}"]))
            os.kill(pid, signal.SIGTERM)
            server.process.wait(PATIENCE_S)

    def added_megabytes(self, bare):
        before, after = bare.files(), Root(self.path).files()
        return sum(size for name, (size, _) in after.items() if name not in before) / 1e6


@pytest.fixture(scope="module")
def buildah(bare, tmp_path_factory):
    """Its store has the image that a plain build makes, as `convd`."""
    folder = tmp_path_factory.mktemp("images")
    buildah = Buildah(folder)
    base = buildah("from", "scratch")
    buildah("add", base, bare.path, "/")
    buildah("config", f"--env=PATH={PATH}", base)
    buildah("commit", "--rm", base, "bare")
    options = ["--isolation=chroot", "--format=docker", "--pull-never", "--build-arg=BASE=bare"]
    buildah("build", *options, "--tag=convd", ROOT)
    yield buildah
    buildah("rm", "--all")
    buildah("rmi", "--all", "--force")


@pytest.fixture
def container(buildah):
    return Container(buildah, "convd")


def assert_serves_both_protocols(server):
    assert_serves_digits(server)
    with tritonclient.grpc.InferenceServerClient(server.grpc_address) as client:
        assert ask_over_grpc(client) == "1"


def test_the_cpu_image_serves_and_is_healthy(container, bare):
    print(f"cpu adds {container.added_megabytes(bare):.1f} MB")
    assert container.run("sh", "-c", "id -u; id -gn").stdout == "10001\nconvd\n"
    assert set(container.config["ExposedPorts"]) == {"8000/tcp", "8001/tcp"}
    listens = {"CONVD_LISTEN=0.0.0.0:8000", "CONVD_GRPC_LISTEN=0.0.0.0:8001"}
    assert listens <= set(container.config["Env"])

    variables = PORTS | {"CONVD_METRICS_LISTEN": free_addresses(1)[0]}
    _, *check = container.config["Healthcheck"]["Test"]
    with container.serve(**variables) as server:
        assert_serves_both_protocols(server)
        assert container.run(*check, **variables).returncode == 0
        rebound = {"Host": "site.example", "Origin": "http://site.example"}
        assert server.call("GET", "/v2", None, rebound).status == 403
        assert server.call("GET", "/v2", None, {"Host": "convd.shop:8000"}).status == 200
    assert container.run(*check, **variables).returncode == 1
    assert (container.path / "var/cache/convd/tuning.db").stat().st_size > 0


def test_the_image_publishes_an_export_and_serves_frozen_on_it(container):
    options = {"CONVD_MAX_BATCH": "1", "CONVD_METRICS_LISTEN": "127.0.0.1:0"} | PORTS
    done = container.run("convd-publish", "/tmp/export.db", container.start[-1], **options)
    assert done.returncode == 0, done.stderr
    frozen = ["--cache=/tmp/export.db", "--tuning=frozen"]
    with container.serve(*frozen, **options) as server:
        assert_serves_both_protocols(server)


def replay_slim(container, module):
    """The stage's own instructions, with a module in place of the stage that compiles one from
    NVIDIA's image. Gives its variables."""
    stage = (ROOT / "Dockerfile").read_text().split("FROM runtime AS slim\n")[1].split("FROM ")[0]
    variables = {}
    for word, rest in re.findall(r"^(\w+) (.*)", stage, re.M):
        if word == "ENV":
            pairs = shlex.split(Template(rest).substitute(variables))
            variables.update(pair.split("=", 1) for pair in pairs)
        else:
            prefix = re.fullmatch(r"COPY --from=build-cuda /out/cuda /(\S+)", f"{word} {rest}")[1]
            place = container.path / prefix / "lib" / "convd"
            place.mkdir()
            subprocess.run(["strip", "-o", place / "libconvd_cuda.so", module], check=True)
    return variables | PORTS | {"CONVD_METRICS_LISTEN": "127.0.0.1:0"}


def test_the_slim_stage_serves_from_the_module_that_it_copies(container, gpu):
    variables = replay_slim(container, gpu.folder / "libconvd_cuda.so")
    with container.serve("--tuning=heuristic", CONVD_TEST_GPU_FOLDER="/tmp", **variables) as server:
        assert_serves_both_protocols(server)
        assert server.metrics().series("convd_plan_info", device="cuda:0")


def test_the_slim_stage_is_small_and_insists_on_a_gpu(container, bare, convd):
    module = convd.binary.with_name("libconvd_cuda.so")
    if not module.exists():
        pytest.skip("skipped: the CUDA module is not built")
    variables = replay_slim(container, module)
    print(f"slim adds {container.added_megabytes(bare):.1f} MB")
    assert container.added_megabytes(bare) < 100
    done = container.run(*container.start, **variables)
    assert done.returncode == 1
    assert re.search("cannot use cuda:0.*driver", done.stderr), done.stderr
