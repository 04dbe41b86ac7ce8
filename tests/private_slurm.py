"""A private one-node SLURM on 127.0.0.1, from Debian's slurmctld, slurmd, slurm-client and munge."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "squeue", "scancel", "sinfo")
CONFIGURATION = """\
ClusterName=private
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.sock
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=private Nodes=ALL Default=YES State=UP
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=60).stdout.strip()


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(0.2)
    return found


def jobs():
    """The id, by node name, of every job that is queued or running."""
    rows = map(str.split, ask("squeue", "--noheader", "--format=%j %i").splitlines())
    return {name.split(".")[0]: number for name, number in rows}


@contextmanager
def private_slurm():
    """Within this, SLURM's commands reach the private cluster and no other."""
    # A real cluster's variables would redirect the commands or change the jobs.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SLURM_", "SBATCH_", "SQUEUE_", "SCANCEL_", "SINFO_"))
    }
    environment["PATH"] += f"{os.pathsep}/usr/sbin"
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=environment["PATH"])]:
        raise RuntimeError(f"{', '.join(missing)} not found. Install slurmctld, slurmd, slurm-client and munge.")
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        _configure(folder)
        stack.enter_context(mock.patch.dict(os.environ, environment, clear=True, SLURM_CONF=f"{folder}/slurm.conf"))
        files = {"socket": "munge.sock", "key-file": "munge.key", "pid-file": "munged.pid"}
        files |= {"log-file": "munged.log", "seed-file": "munged.seed"}
        munge = [f"--{option}={folder / name}" for option, name in files.items()]
        for daemon, *options in (["munged", *munge], ["slurmctld"], ["slurmd"]):
            stack.callback(_stop, folder / f"{daemon}.pid")
            subprocess.run([daemon, *options], check=True, timeout=60)
        try:
            wait_for(lambda: ask("sinfo", "--noheader", "--format=%t") == "idle", "the node", 30)
        except TimeoutError as error:
            error.add_note("\n".join(path.read_text() for path in folder.glob("*.log")))
            raise
        stack.callback(cancel_jobs)
        yield


def cancel_jobs():
    if left := jobs():
        ask("scancel", *left.values())
        wait_for(lambda: not jobs(), "the jobs to end", 30)


def _configure(folder):
    folder.chmod(0o711)  # munged insists that all can reach its socket.
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    for name in ("state", "spool"):
        (folder / name).mkdir()
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [server.getsockname()[1] for server in (first, second)]
    host = socket.gethostname().split(".")[0]
    text = CONFIGURATION.format(host=host, ports=ports, folder=folder, user=getpass.getuser())
    (folder / "slurm.conf").write_text(text)


def _stop(pid_file):
    with suppress(TimeoutError, psutil.NoSuchProcess):
        # A daemon writes the file only after it has left the command that started it.
        daemon = psutil.Process(int(wait_for(lambda: pid_file.exists() and pid_file.read_text(), "a pid", 3)))
        if daemon.name() == pid_file.stem:
            daemon.terminate()
            try:
                wait_for(lambda: daemon.status() == psutil.STATUS_ZOMBIE, "a daemon to stop", 10)
            except TimeoutError:
                daemon.kill()
