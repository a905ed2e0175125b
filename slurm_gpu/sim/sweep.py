"""Running many scenarios: on this machine's cores, or as a Slurm job array."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from slurm_gpu.errors import UserError
from slurm_gpu.policy.free import Host
from slurm_gpu.sim.engine import Progress
from slurm_gpu.sim.results import Result
from slurm_gpu.sim.run import engine_for, simulate
from slurm_gpu.sim.scenario import Scenario
from slurm_gpu.sim.workload import Workload

# With fewer jobs than this in all, starting processes takes longer than it saves.
_WORTH_A_PROCESS = 4000


class Trial(NamedTuple):
    workload: Workload
    hosts: Sequence[Host]
    scenario: Scenario
    keep_outcomes: bool = False

    def run(self, progress: Progress | None = None) -> Result:
        return simulate(self.workload, self.hosts, self.scenario, self.keep_outcomes, progress)


def run_here(trials: Sequence[Trial], workers: int | None = None, progress: Progress = lambda _: None) -> list[Result]:
    trials = _checked(trials)
    workers = min(len(trials), workers or _usable_cores())
    if workers > 1 and sum(len(trial.workload.jobs) for trial in trials) >= _WORTH_A_PROCESS:
        return _run_in_processes(trials, workers, progress)
    results: list[Result] = []
    for trial in trials:
        results.append(trial.run(lambda share: progress((len(results) + share) / len(trials))))
    return results


def run_as_array(trials: Sequence[Trial], folder: str, sbatch_options: Sequence[str]) -> list[Result]:
    """`folder` and this Python must be on a file system that the nodes share. Each option is NAME=VALUE."""
    try:
        import submitit
    except ImportError as error:
        raise UserError("a sweep on Slurm needs submitit: install this package with the extra [sweep]") from error
    trials = _checked(trials)
    options = {name.lstrip("-"): value or True for name, _, value in (item.partition("=") for item in sbatch_options)}
    jobs = []
    try:
        executor = submitit.SlurmExecutor(folder)
        executor.update_parameters(job_name="slurm-gpu-sweep", time=240, additional_parameters=options)
        jobs = executor.map_array(Trial.run, trials)
        return [job.result() for job in jobs]
    except RuntimeError as error:
        raise UserError(f"the sweep failed; its logs are in {folder}: {error}") from error
    finally:
        for job in jobs:
            if not job.paths.result_pickle.exists():
                job.cancel(check=False)


def _checked(trials: Sequence[Trial]) -> list[Trial]:
    """Each known to make sense, and fit to be sent to another process."""
    ready = []
    for trial in trials:
        engine_for(trial.scenario)
        settings = trial.scenario.settings._replace(gpu_weights=dict(trial.scenario.settings.gpu_weights))
        ready.append(trial._replace(scenario=trial.scenario._replace(settings=settings)))
    return ready


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run_in_processes(trials: Sequence[Trial], workers: int, progress: Progress) -> list[Result]:
    """Forked, so that the workload is shared and not sent. Leaving, on Ctrl-C too, ends every worker."""
    import multiprocessing
    import signal
    from multiprocessing.connection import Connection, wait
    from multiprocessing.process import BaseProcess

    context = multiprocessing.get_context("fork")
    shares = context.RawArray("d", len(trials))

    def work(index: int, sender: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            sender.send(trials[index].run(lambda share: shares.__setitem__(index, share)))
        except UserError as error:
            sender.send(error)

    results: dict[int, Result] = {}
    running: dict[Connection, tuple[int, BaseProcess]] = {}
    try:
        while len(results) < len(trials):
            while len(running) < workers and (index := len(results) + len(running)) < len(trials):
                receiver, sender = context.Pipe(duplex=False)
                running[receiver] = index, context.Process(target=work, args=(index, sender), daemon=True)
                running[receiver][1].start()
                sender.close()
            ready = wait(running, timeout=0.25)
            for receiver in [receiver for receiver in running if receiver in ready]:
                index, process = running.pop(receiver)
                try:
                    answer = receiver.recv()
                except EOFError:
                    answer = UserError(
                        f"the run of {trials[index].scenario.policy} died; if of memory, try --workers 1"
                    )
                process.join()
                if isinstance(answer, UserError):
                    raise answer
                results[index], shares[index] = answer, 1.0
            progress(sum(shares) / len(trials))
    finally:
        for _, process in running.values():
            process.kill()
    return [results[index] for index in range(len(trials))]
