"""Running the workflow as a command: in a private folder, with Nipype quiet, and with no job left behind."""

import logging
import multiprocessing
import os
import pickle
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from bids_brainsim.cli.plugins import SCHEDULERS, Plugin, read_plugin
from bids_brainsim.errors import BrainSimError, InputOutputError, listing
from bids_brainsim.io.files import cleaning_up, working_in
from bids_brainsim.io.work_folder import scratch_folder
from bids_brainsim.progress import log
from bids_brainsim.resources import BASE_BYTES, MEGABYTE
from bids_brainsim.settings import Resources, Settings, require_level

# As it is imported, Nipype reads any nipype.cfg in its configuration folder and in the current one. Such a file was
# meant for another pipeline. Jobs inherit these variables.
_NO_CONFIGURATION = Path(os.devnull).parent
os.environ.update(NIPYPE_NO_ET="1", NO_ET="1", NIPYPE_CONFIG_DIR=str(_NO_CONFIGURATION))
with working_in(_NO_CONFIGURATION):
    from nipype.pipeline import plugins

    from bids_brainsim import job
    from bids_brainsim.interfaces import FAILURE
    from bids_brainsim.workflows import init_brainsim_wf

SECONDS_TO_CANCEL = 20


def run_workflow(options: Mapping[str, Any], analysis_level: str, plugin_file: Path | None) -> str:
    """Do the whole job, given the keywords of `synthesize`, and return its summary."""
    require_level(analysis_level)
    settings = Settings.of(options)
    work = settings.resources.work_dir
    plugin = read_plugin(plugin_file, work) if plugin_file else Plugin()
    workflow = init_brainsim_wf(analysis_level=analysis_level, chunks=plugin.chunks, threads=plugin.threads, **options)
    _quieten_nipype()
    with (
        job.running(settings) if analysis_level == "group" else nullcontext(),
        scratch_folder(work) as scratch,
        working_in(scratch),
    ):
        workflow.base_dir = str(scratch)
        workflow.config["execution"] |= {
            "crashdump_dir": str(scratch),
            "crashfile_format": "txt",
            "create_report": False,
            "stop_on_first_crash": True,
            # Nipype's tidying takes the folder's path for a pattern, and deletes its own files if that holds a bracket.
            "remove_unnecessary_outputs": False,
            "poll_sleep_duration": plugin.poll_seconds,
            "job_finished_timeout": plugin.job_finished_timeout,
        }
        try:
            with _runner(plugin, settings.resources) as runner:
                graph = workflow.run(runner)
        except Exception as error:
            log.debug("Nipype reported:", exc_info=error)
            raise _cause(error, scratch, plugin, f"run again with --seed {settings.order.seed} to resume") from None
        (last,) = (node for node in graph if graph.out_degree(node) == 0)
        return str(last.result.outputs.summary)


def _cause(error: Exception, scratch: Path, plugin: Plugin, remedy: str) -> Exception:
    """What a node raised, or else what became of a job that left no error of its own."""
    for failure in scratch.rglob(FAILURE):
        with suppress(EOFError, pickle.UnpicklingError):
            return pickle.loads(failure.read_bytes())
    if plugin.plugin == "Linear" or isinstance(error, OSError | BrainSimError):
        return error
    logs = sorted(scratch.rglob("slurm-*.out"), key=lambda path: path.stat().st_mtime)
    said = [line for path in logs for line in path.read_text(errors="replace").splitlines() if "error" in line.lower()]
    aside = f" ({' '.join(said[-1].split())})" if said else ""
    return InputOutputError(
        f"A {plugin.plugin} job was killed, cancelled or refused{aside}. "
        f"Check the jobs' limits and settings in the --use-plugin file, then {remedy}."
    )


@contextmanager
def _runner(plugin: Plugin, resources: Resources) -> Iterator[Any]:
    """What `Workflow.run` takes. Its jobs end before this does, as they write in folders that are then cleaned."""
    finished: Counter[str] = Counter()

    def count_jobs(node: Any, status: str) -> None:
        step, _, chunk = node.name.partition("_")
        if status == "end" and chunk.isdigit():
            finished[step] += 1
            log.info("Finished %s jobs: %d/%d", step, finished[step], plugin.chunks)

    arguments, stop = plugin.plugin_args | {"status_callback": count_jobs}, lambda: None
    if plugin.plugin == "MultiProc":
        # Nipype's defaults are the host's CPUs and memory, not this job's.
        workers = max(min(resources.nprocs // plugin.threads, resources.mem_mb * MEGABYTE // BASE_BYTES - 1), 1)
        runner = plugins.MultiProcPlugin({"n_procs": workers, **arguments, "mp_context": "spawn"})
        runner.pool.shutdown()
        runner.pool = _WorkerPool(runner.processors, multiprocessing.get_context("spawn"), _start_worker)
        stop = runner.pool.kill
    else:
        kind = _SlurmPlugin if plugin.plugin == "SLURM" else getattr(plugins, f"{plugin.plugin}Plugin")
        runner = kind(plugin_args=arguments)
    if plugin.plugin in SCHEDULERS:
        os.environ.setdefault("LOGNAME", str(os.getuid()))  # Nipype names jobs with it.
        stop = lambda: _cancel_jobs(runner, SCHEDULERS[plugin.plugin].cancel)  # noqa: E731
    with cleaning_up(stop):
        yield runner


class _WorkerPool(ProcessPoolExecutor):
    """With its own pool, MultiProc waits for ever for a worker that was killed. This one reports a failed task."""

    def submit(self, run_node: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        reported: Future[Any] = Future()

        def report(done: Future[Any]) -> None:
            lost = {"taskid": arguments[-1], "result": None, "traceback": ["A worker was killed."]}
            reported.set_result(lost if done.cancelled() or done.exception() else done.result())

        super().submit(run_node, *arguments, **keywords).add_done_callback(report)
        return reported

    def kill(self) -> None:
        for worker in multiprocessing.active_children():
            worker.kill()
        self.shutdown()


def _start_worker() -> None:
    """Ctrl-C is left to the main process, and a worker does not outlive it."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    _quieten_nipype()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


class _SlurmPlugin(plugins.SLURMPlugin):
    def _is_pending(self, taskid: int) -> bool:
        """Nipype ignores squeue's exit code, and so takes a job for lost when the controller is merely busy."""
        answer = subprocess.run(["squeue", "-h", "-o%i", f"-j{taskid}"], capture_output=True, check=False)
        return b"Invalid job id" not in answer.stderr if answer.returncode else bool(answer.stdout.strip())


def _cancel_jobs(runner: Any, command: str) -> None:
    """Nipype leaves its jobs running, and has no public list of them."""
    jobs, deadline = list(runner._pending), time.monotonic() + SECONDS_TO_CANCEL
    with suppress(OSError, RuntimeError):
        if jobs:
            subprocess.run([command, *map(str, jobs)], capture_output=True, check=False)
        while (jobs := list(filter(runner._is_pending, jobs))) and time.monotonic() < deadline:
            time.sleep(1)
    if jobs:
        log.warning("These jobs may still be running: %s. Cancel them before you run again.", listing(jobs, 1000))


def _quieten_nipype() -> None:
    for name in ("nipype", "nipype.workflow", "nipype.interface", "nipype.utils", "nipype.filemanip"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
