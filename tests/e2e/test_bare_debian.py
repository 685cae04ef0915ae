"""A fresh clone of the last commit in a bare Debian 12: the README and the .deb. One build serves
them both."""

import os
import re
import shutil
import socket
import subprocess

import pytest
import readme
from harness import PATIENCE_S, ROOT
from pictures import saved, scene
from releases import assert_serves_digits
from roots import Root

pytestmark = pytest.mark.rollout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("roots")


@pytest.fixture(scope="module")
def workshop(bare, folder):
    """The clone in /src, as the README's first command leaves it."""
    root = bare.copy(folder / "workshop")
    subprocess.run(["git", "clone", "--quiet", ROOT, root.path / "src"], check=True)
    follow_readme(root, readme.commands()[:1])
    return root


def follow_readme(root, lines):
    return readme.follow(lines, lambda line: root.command("bash", "-c", f"cd /src && {line}"))


def test_a_build_and_its_installation_serve_from_elsewhere(workshop):
    workshop.run("cmake --install /src/build --prefix /opt/convd; cp -r /src/config/digits /srv")
    for program in ("/src/build/convd", "/opt/convd/bin/convd"):
        command = workshop.command(program, "serve", "/srv/digits/digits.json")
        with readme.start([*command, "--listen", "127.0.0.1:0"]) as server:
            assert_serves_digits(server)
    assert not (workshop.path / "etc" / "convd").exists()


def test_the_deb_serves_as_its_unit_says_and_leaves_only_its_state(bare, workshop, folder):
    workshop.run("cd /src/build && cpack")
    root = bare.copy(folder / "deb")
    (package,) = (workshop.path / "src" / "build").glob("*.deb")
    shutil.copy(package, root.path / "convd.deb")
    root.run("apt-get update -qq && apt-get install -y -qq --no-install-recommends /convd.deb")
    root.run("cd /usr/share && test -s man/man1/convd.1.gz -a -s bash-completion/completions/convd")

    unit_path = root.path / "usr/lib/systemd/system/convd.service"
    verify = ["systemd-analyze", "verify", f"--root={root.path}", "--man=no"]
    done = subprocess.run([*verify, "--recursive-errors=no", unit_path], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    exposure = ["systemd-analyze", "security", "--offline=true", "--threshold=25", unit_path]
    print(subprocess.check_output(exposure, text=True).splitlines()[-1])

    unit = dict(re.findall(r"^(\w+)=(.*)", unit_path.read_text().replace("%S", "/var/lib"), re.M))
    name = f"convd-test-{os.getpid()}"
    variables = dict(pair.split("=") for pair in unit["Environment"].split())
    variables |= {"NOTIFY_SOCKET": f"@{name}", "CONVD_LISTEN": "127.0.0.1:0"}
    service = Root(root.path, unit["User"], variables)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        manager.settimeout(PATIENCE_S)
        root.run(unit["ExecStartPre"].lstrip("-+"))
        with readme.start(service.command(*unit["ExecStart"].split())) as server:
            assert manager.recv(999).startswith(b"READY=1")
            service.run(f"export MAINPID={server.process.pid}; {unit['ExecReload']}")
            assert [manager.recv(999)[:7] for _ in range(2)] == [b"RELOADI", b"READY=1"]
            assert_serves_digits(server)

    root.run("apt-get purge -y -qq convd")
    left = {name for name in root.files() if "convd" in name}
    assert left == {"/convd.deb", "/var/lib/convd/tuning.db"}
    print(f"{package.name}: {package.stat().st_size / 1e6:.1f} MB")


def test_every_command_of_the_readme(workshop):
    (workshop.path / "src" / "cat.jpg").write_bytes(saved(scene(320, 240), "JPEG"))
    printed = follow_readme(workshop, readme.commands())
    readme.assert_says_six(next(text for line, text in printed.items() if "/infer" in line))
    assert "probability" in next(text for line, text in printed.items() if "/predict" in line)
    print(re.findall(r"^.*(?:tests passed|passed,|skipped in).*", printed["tests/run.sh"], re.M))
