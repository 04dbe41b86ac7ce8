"""Nipype's plugins, made to report progress, to notice a lost job, and to leave no job behind."""

import multiprocessing
import os
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from bids_brainsim.errors import InputOutputError, listing
from bids_brainsim.io.files import cleaning_up
from bids_brainsim.progress import log
from bids_brainsim.resources import MEGABYTE
from bids_brainsim.workflow.budget import BASE_BYTES
from bids_brainsim.workflow.interface import nipype_plugins
from bids_brainsim.workflow.plugins import SCHEDULERS, Plugin
from bids_brainsim.workflow.run import Run
from bids_brainsim.workflow.stopping import raise_if_stopped

SECONDS_TO_CANCEL = 20
_WORKER_KILLED = "A MultiProc worker was killed, perhaps for lack of memory."


@contextmanager
def runner_for(plugin: Plugin, run: Run) -> Iterator[Any]:
    """What `Workflow.run` takes. Its jobs end before this does, as they write in folders that are then cleaned."""
    if plugin.plugin == "Linear":
        yield plugin.plugin
        return
    name = f"{plugin.plugin}Plugin"
    additions = {"MultiProc": _Pooled, "SLURM": _Slurm}.get(plugin.plugin, _Queued)
    runner = type(name, (additions, getattr(nipype_plugins, name)), {})(plugin, run)
    with cleaning_up(runner.stop_jobs):
        try:
            yield runner
        except Exception as error:
            if runner.trouble is None:
                raise
            log.debug("Nipype reported:", exc_info=error)
            raise InputOutputError(
                f"{runner.trouble} Check the jobs' limits and settings in {run.settings.use_plugin}, "
                f"then run again with --seed {run.settings.seed} to resume."
            ) from None


class _Watched(nipype_plugins.base.DistributedPluginBase):
    """`trouble` says what became of a job that failed, for when it left no error of its own."""

    def __init__(self, plugin: Plugin, arguments: dict[str, Any]) -> None:
        super().__init__(plugin_args=arguments | {"status_callback": None})
        self._choice = plugin
        self._finished: Counter[str] = Counter()
        self.trouble: str | None = None

    def _get_result(self, taskid: int) -> Any:
        raise_if_stopped()
        return super()._get_result(taskid)

    def _submit_mapnode(self, jobid: int) -> Any:
        ready = super()._submit_mapnode(jobid)
        # Gathering the chunks' results is not worth another wait in the queue.
        self.procs[jobid].run_without_submitting = ready
        return ready

    def _task_finished_cb(self, jobid: int, cached: bool = False) -> None:
        super()._task_finished_cb(jobid, cached)
        if jobid in self.mapnodesubids:
            step = self.procs[self.mapnodesubids[jobid]].name
            self._finished[step] += 1
            log.info("Finished %s jobs: %d/%d", step, self._finished[step], self._choice.chunks)


class _Pooled(_Watched):
    """Additions to MultiProc."""

    def __init__(self, plugin: Plugin, run: Run) -> None:
        # Nipype's defaults are the host's CPUs and memory, not this job's.
        fitting_in_memory = run.settings.mem_mb * MEGABYTE // BASE_BYTES - 1
        workers = max(min(run.settings.nprocs // plugin.threads, fitting_in_memory), 1)
        super().__init__(plugin, {"n_procs": workers, **plugin.plugin_args, "mp_context": "spawn"})
        self.pool: ProcessPoolExecutor
        self.pool.shutdown()
        # A forked worker would inherit this process's locks, signal handlers and Run.
        self.pool = ProcessPoolExecutor(self.processors, multiprocessing.get_context("spawn"), _start_worker)

    def _send_procs_to_workers(self, updatehash: bool = False, graph: Any = None) -> None:
        # Nipype collects garbage at every poll, which would keep a CPU busy while there is nothing to send.
        if (~self.proc_done & (self.depidx.sum(0) == 0)).any():
            super()._send_procs_to_workers(updatehash, graph)

    def _async_callback(self, future: Any) -> None:
        if not future.cancelled() and not future.exception():
            super()._async_callback(future)

    def _get_result(self, taskid: int) -> Any:
        future = self._task_obj[taskid]
        if future.done() and (error := future.exception()):  # Nipype would wait for ever.
            self.trouble = _WORKER_KILLED
            raise error
        return super()._get_result(taskid)

    def _submit_job(self, node: Any, updatehash: bool = False) -> Any:
        try:
            return super()._submit_job(node, updatehash)
        except RuntimeError:
            self.trouble = _WORKER_KILLED
            raise

    def stop_jobs(self) -> None:
        for worker in list((self.pool._processes or {}).values()):
            worker.kill()
        self.pool.shutdown()


def _start_worker() -> None:
    """Ctrl-C is left to the main process, and a worker does not outlive it."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


class _Queued(_Watched):
    """Additions to the plugins that submit to a scheduler."""

    def __init__(self, plugin: Plugin, run: Run) -> None:
        os.environ.setdefault("LOGNAME", str(os.getuid()))  # Nipype names jobs with it.
        super().__init__(plugin, plugin.plugin_args)
        self._scratch = run.scratch

    def _submit_batchtask(self, scriptfile: str, node: Any) -> Any:
        raise_if_stopped()
        try:
            return super()._submit_batchtask(scriptfile, node)
        except Exception:  # Often only a failure to parse the job's number.
            self.trouble = f"{self._choice.plugin} refused a job{_aside(self._objection(scriptfile))}."
            raise

    def _get_result(self, taskid: int) -> Any:
        result = super()._get_result(taskid)
        if result and result["traceback"]:
            fate = f"was cancelled, killed or unable to start{_aside(self._last_words(taskid))}"
            self.trouble = f"{self._choice.plugin} job {taskid} {fate}."
        return result

    def _objection(self, scriptfile: str) -> str:
        return ""

    def _last_words(self, taskid: int) -> str:
        return ""

    def stop_jobs(self) -> None:
        if not (jobs := list(self._pending)):
            return
        deadline = time.monotonic() + SECONDS_TO_CANCEL
        with suppress(OSError, RuntimeError):
            _ask(" ".join([SCHEDULERS[self._choice.plugin].cancel, *map(str, jobs)]))
            while (jobs := list(filter(self._is_pending, jobs))) and time.monotonic() < deadline:
                time.sleep(1)
        if jobs:
            log.warning("These jobs may still be running: %s. Cancel them before you run again.", listing(jobs, 1000))


class _Slurm(_Queued):
    """Nipype ignores the exit codes of SLURM's commands, and drops what they say."""

    def __init__(self, plugin: Plugin, run: Run) -> None:
        super().__init__(plugin, run)
        # A requeued job would leave its first try's unfinished files in the output.
        own = f"--cpus-per-task={plugin.threads} --no-requeue"
        self._sbatch_args = " ".join([own, *plugin.plugin_args.get("sbatch_args", "").splitlines()])

    def _is_pending(self, taskid: int) -> bool:
        """A controller that is too busy to answer has not lost the job."""
        answer = _ask(f"squeue --noheader --format=%i --jobs={taskid}")
        return "Invalid job id" not in answer.stderr if answer.returncode else bool(answer.stdout.strip())

    def _objection(self, scriptfile: str) -> str:
        answer = _ask(f"sbatch --test-only {self._sbatch_args} {scriptfile}")
        return answer.stderr if answer.returncode else ""

    def _last_words(self, taskid: int) -> str:
        text = "".join(path.read_text(errors="replace") for path in self._scratch.rglob(f"slurm-{taskid}.out"))
        return text.strip().rpartition("\n")[2]


def _ask(command: str) -> subprocess.CompletedProcess[str]:
    """Through a shell, as Nipype passes the user's arguments."""
    return subprocess.run(command, shell=True, capture_output=True, text=True, errors="replace", check=False)


def _aside(text: str) -> str:
    return f" ({' '.join(text.split())})" if text.strip() else ""
