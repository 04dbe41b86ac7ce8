"""Ways to run the image under test. `make container-test` sets ENGINE and IMAGE."""

import os
import pwd
import subprocess

import pytest

ENGINE, IMAGE = os.environ["ENGINE"], os.environ["IMAGE"]
ROOT = os.geteuid() == 0
USER = pwd.getpwnam("nobody") if ROOT else pwd.getpwuid(os.geteuid())
AS_USER = {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": []} if ROOT else {}


def execute(*words, **options):
    return subprocess.run([*map(str, words)], capture_output=True, text=True, timeout=600, check=False, **options)


def succeeded(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def flagged(flag, values):
    return [word for value in values for word in (flag, value)]


class Docker:
    def run(self, *words, mounts=(), program=None):
        """As the ordinary user, with nothing but the mounts and a small temporary folder to write to."""
        options = ["--read-only", "--tmpfs", "/tmp:size=64m", *(["--entrypoint", program] if program else [])]
        return self.run_as(f"{USER.pw_uid}:{USER.pw_gid}", *words, mounts=mounts, options=options)

    def run_as(self, user, *words, mounts, options=()):
        options = ["--rm", "--network", "none", "--user", user, *flagged("-v", mounts), *options]
        return execute("docker", "run", *options, IMAGE, *words)


class Apptainer:
    """Runs what buildah built."""

    def __init__(self, folder):
        self.image, archive = folder / "image", folder / "image.tar"
        succeeded(execute("buildah", "push", IMAGE, f"docker-archive:{archive}"))
        succeeded(
            execute("apptainer", "build", "--disable-cache", "--sandbox", self.image, f"docker-archive:{archive}")
        )
        archive.unlink()

    def run(self, *words, mounts=(), program=None, contained=True, variables=None):
        """As the ordinary user, with no network and a read-only root."""
        options = ["--cleanenv", "--containall"] if contained else []
        options += ["--net", "--network", "none", *flagged("--bind", mounts), self.image]
        command = ["exec", *options, program] if program else ["run", *options]
        return self.on_host("apptainer", *command, *words, variables=variables)

    def on_host(self, *words, variables=None, folder="/"):
        environment = {"PATH": os.environ["PATH"], "PWD": str(folder), **(variables or {})}
        return execute(*words, env=environment, cwd=folder, **AS_USER)

    def run_as(self, user, *words, mounts):
        """The nearest thing to `docker run`: Apptainer can be neither root in Docker's way nor an unknown user."""
        if not ROOT:
            pytest.skip("Only root sees the host's owners through buildah.")
        template = "{{range .OCIv1.Config.Entrypoint}}{{println .}}{{end}}"
        entrypoint = succeeded(execute("buildah", "inspect", "--type", "image", "--format", template, IMAGE)).split()
        container = succeeded(execute("buildah", "from", "--pull-never", IMAGE)).strip()
        try:
            return execute("buildah", "run", "--user", user, *flagged("-v", mounts), container, *entrypoint, *words)
        finally:
            execute("buildah", "rm", container)
