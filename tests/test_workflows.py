"""The Nipype workflow, as another pipeline uses it."""

import os
import subprocess
import sys

import numpy as np
import pytest
import support
from support import snapshot

from bids_brainsim import BrainSimError
from bids_brainsim.workflows import init_brainsim_wf

# A site's pipeline, which must find the network unused and its own settings as it left them.
HOST = """
import logging, os, sys

def watch(event, arguments):
    if event.startswith(("socket.connect", "socket.getaddrinfo", "urllib.")):
        print("network:", event)
        raise OSError("no network")

def copy(folder):
    return folder

def count(participants_file):
    return len(open(participants_file).readlines()) - 1

os.environ["NIPYPE_NO_ET"] = "1"
from nipype import Function, Node, Workflow, config
before, after = (Node(Function(function=one), one.__name__) for one in (copy, count))
del os.environ["NIPYPE_NO_ET"]

def state():
    levels = [logging.getLogger(name).level for name in ("", "nipype", "nipype.workflow", "nipype.interface")]
    variables = {name: value for name, value in os.environ.items() if "KMP" not in name}  # scikit-learn sets those.
    return levels, dict(config._config["execution"]), variables, os.getcwd()

found = state()
sys.addaudithook(watch)
from bids_brainsim.workflows import init_brainsim_wf
plugin, split = sys.argv[1], {"chunks": 2, "work_dir": "work"} if sys.argv[2] == "split" else {}
brainsim = init_brainsim_wf(model="mvn", components=3, seed=0, evaluate="none", **split)
assert state() == found
brainsim.inputs.inputnode.output_dir = "out"
before.inputs.folder = os.path.abspath("in")
site = Workflow("site", base_dir="nipype")
site.config["execution"]["poll_sleep_duration"] = 0.1
site.connect([(before, brainsim, [("out", "inputnode.bids_dir")])])
site.connect([(brainsim, after, [("outputnode.participants_file", "participants_file")])])
graph = site.run(plugin, plugin_args={"n_procs": 2})
print("subjects:", *(node.result.outputs.out for node in graph if node.name == "count"))
"""


@pytest.mark.parametrize("plugin", ["Linear", "MultiProc"])
@pytest.mark.parametrize("shape", ["whole", "split"])
def test_embedded_it_gives_the_command_lines_files(dataset, output, tmp_path, plugin, shape):
    environment = {name: value for name, value in os.environ.items() if name not in ("CI", "NO_ET")}
    command = [sys.executable, "host.py", plugin, shape]
    (tmp_path / "host.py").write_text(HOST)
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "subjects: 12\n" in done.stdout and "network:" not in done.stdout
    support.synthesize(dataset, tmp_path / "plain")
    assert snapshot(output) == snapshot(tmp_path / "plain")
    real = support.volumes()[0].ravel("F")
    real = real[real > 0] / np.sort(real)[int(0.97 * len(real)) :].mean(dtype="f8").astype("f4")
    assert not any(real[:2].tobytes() in content for content in snapshot(tmp_path / "nipype").values())


def test_it_runs_alone_and_never_trusts_nipypes_cache(dataset, output, tmp_path):
    workflow = init_brainsim_wf(bids_dir=dataset, output_dir=output, model="mvn", evaluate="none", overwrite=True)
    workflow.base_dir = tmp_path
    workflow.run()
    first = snapshot(output)
    support.make_dataset(dataset, images=support.volumes(seed=1))
    workflow.run()
    assert snapshot(output).keys() == first.keys() and snapshot(output) != first


def test_misuse_is_refused_as_it_is_built():
    with pytest.raises(TypeError, match="n_subject"):
        init_brainsim_wf(n_subject=3)
    with pytest.raises(BrainSimError, match="work-dir"):
        init_brainsim_wf(chunks=2)
