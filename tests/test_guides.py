"""Every guide works as written: its sh and python blocks run in order, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bids_brainsim.cli import demo, main

GUIDES = sorted((Path(__file__).parents[1] / "docs/guides").glob("*.md"))
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMANDS = {"bids-brainsim": main.main, "bids-brainsim-demo": demo.main}
# One of those, in words that a shell would pass on as they are.
PLAIN_COMMAND = re.compile(r"^(bids-brainsim(?:-demo)? [\w ./=:,-]+)$", re.MULTILINE)
SHELL_STATE = re.compile(r"\$|\b(cd|export|for|if|while)\b")


@pytest.fixture(autouse=True)
def installed_commands(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def run_in_shell(code):
    result = subprocess.run(["sh", "-eu", "-c", code], capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{code}\n{result.stderr}"
    return result.stdout


def run_block(code):
    """Plain commands run in this process, as starting another takes longer than most of them do."""
    for part in [code] if SHELL_STATE.search(code) else PLAIN_COMMAND.split(code.replace("\\\n", "")):
        if PLAIN_COMMAND.fullmatch(part):
            name, *words = part.split()
            assert COMMANDS[name](words) == 0, part
        else:
            run_in_shell(part)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_commands_are_installed(name):
    assert run_in_shell(f"{name} --help").startswith(f"usage: {name} ")


@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.stem)
def test_guide_runs(guide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = BLOCK.findall(guide.read_text(encoding="utf-8"))
    assert blocks
    namespace = {"__name__": "__main__"}
    for language, code in blocks:
        if language == "python":
            exec(compile(code, f"a block of {guide.name}", "exec"), namespace)
        else:
            run_block(code)
