"""The image's entry point. Docker starts it as root, whose files the user on the host could not remove."""

import os
import subprocess
import sys
from collections.abc import Sequence

from bids_brainsim.cli.main import main
from bids_brainsim.cli.parser import parse
from bids_brainsim.errors import BrainSimError
from bids_brainsim.io.files import nearest_existing


def as_owner_of_output(words: Sequence[str]) -> list[str]:
    """The words that run a command as the owner of OUTPUT_DIR; none if that is root or cannot be told."""
    try:
        owner = nearest_existing(parse(words).output_dir).stat()
    except (BrainSimError, OSError):  # The run itself explains these.
        return []
    if owner.st_uid == 0:
        return []
    # Of root's powers only access to files is kept, as the other mounts may belong to anyone.
    return [
        "setpriv",
        f"--reuid={owner.st_uid}",
        f"--regid={owner.st_gid}",
        "--clear-groups",
        "--inh-caps=+dac_override",
        "--ambient-caps=+dac_override",
        "--securebits=+no_setuid_fixup",
    ]


def enter(words: Sequence[str]) -> int:
    if os.geteuid() == 0 and (prefix := as_owner_of_output(words)):
        if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode == 0:
            os.execvp(prefix[0], [*prefix, sys.executable, "-I", "-m", "bids_brainsim", *words])
        print("warning: Cannot act as the owner of OUTPUT_DIR. Give the container --user UID:GID.", file=sys.stderr)
    return main(words)


if __name__ == "__main__":
    sys.exit(enter(sys.argv[1:]))
