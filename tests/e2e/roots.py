"""Debian roots to run commands in. It needs root."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

# The mounts are a private namespace's, so they end with the command.
ENTER = 'for d in dev proc sys; do mount --rbind "/$d" "$0/$d"; done; exec chroot "$@"'
PASSED_ON = re.compile(r"(https?|no)_proxy|PIP_INDEX_URL|HF_ENDPOINT", re.I)
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass
class Root:
    path: Path
    user: str = "0:0"
    variables: dict = field(default_factory=dict)

    def command(self, *arguments, **variables):
        network = {name: value for name, value in os.environ.items() if PASSED_ON.fullmatch(name)}
        usual = {"PATH": PATH, "HOME": "/root", "DEBIAN_FRONTEND": "noninteractive"}
        given = [f"{k}={v}" for k, v in (network | usual | self.variables | variables).items()]
        enter = ["unshare", "--mount", "sh", "-ec", ENTER, self.path]
        return [*enter, f"--userspec={self.user}", self.path, "env", "-i", *given, *arguments]

    def run(self, script):
        done = subprocess.run(self.command("sh", "-ec", script), capture_output=True, text=True)
        assert done.returncode == 0, f"{script}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        return done.stdout

    def copy(self, path):
        subprocess.run(["cp", "-a", self.path, path], check=True)
        return replace(self, path=path, variables=dict(self.variables))

    def files(self):
        """The size and time of each file and link, by its path inside."""
        listed = subprocess.check_output(
            ["find", self.path, "!", "-type", "d", "-printf", r"/%P\t%s\t%T@\n"], text=True
        )
        rows = (line.split("\t") for line in listed.splitlines())
        return {name: (int(size), time) for name, size, time in rows}


def bootstrap(path):
    """A minimal Debian 12 that can reach what this machine can."""
    mirror = os.environ.get("CONVD_TEST_MIRROR", "").split()  # or else debootstrap's own
    command = ["debootstrap", "--variant=minbase", "bookworm", path, *mirror]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    shutil.copy("/etc/hosts", path / "etc")
    trusted = Path("/usr/local/share/ca-certificates")
    if trusted.is_dir():
        shutil.copytree(trusted, path / trusted.relative_to("/"), dirs_exist_ok=True)
    return Root(path, variables={"PIP_CERT": "/etc/ssl/certs/ca-certificates.crt"})
