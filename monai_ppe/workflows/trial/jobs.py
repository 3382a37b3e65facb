"""Run a trial's independent jobs concurrently. Its networks are too small to gain much from threads alone."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait

import numpy as np
import torch

from monai_ppe.core.errors import PPEError
from monai_ppe.core.progress import track_progress
from monai_ppe.owner.common.workers import enable_gc, get_worker_count, stop_workers, submit_job
from monai_ppe.server.runtime import get_device

_MAX_CONCURRENT_JOBS = 4  # each holds a copy of the images; further cores become threads


def run_jobs[Result](jobs: Sequence[Callable[[], Result]], description: str) -> Iterator[tuple[int, Result]]:
    """Start `jobs` in order, and yield each one's index and result as it completes. Each job has the same seed.

    Raises:
        PPEError: a job raised it, or a worker process died.
    """
    concurrent_count = min(_MAX_CONCURRENT_JOBS, get_worker_count())
    if concurrent_count == 1 or get_device().type != "cpu":
        results: Iterator[tuple[int, Result]] = enumerate(map(_run_seeded, jobs))
    else:
        results = _run_in_workers(jobs, concurrent_count)
    return track_progress(results, description, total=len(jobs), unit="jobs")


def _run_in_workers[Result](
    jobs: Sequence[Callable[[], Result]], concurrent_count: int
) -> Iterator[tuple[int, Result]]:
    thread_count = get_worker_count() // concurrent_count
    running: dict[Future[Result], int] = {}
    next_index = 0
    try:
        while running or next_index < len(jobs):
            while next_index < len(jobs) and len(running) < concurrent_count:
                running[submit_job(_run_in_worker, jobs[next_index], thread_count)] = next_index
                next_index += 1
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    except BrokenExecutor as error:
        raise PPEError(
            "A worker process of the trial died, probably for lack of memory; free some, or give a smaller --size."
        ) from error
    finally:
        if running:  # after an error or an interrupt; a job can take minutes
            stop_workers()


def _run_in_worker[Result](job: Callable[[], Result], thread_count: int) -> Result:
    enable_gc()
    earlier_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        return _run_seeded(job)
    finally:
        torch.set_num_threads(earlier_thread_count)


def _run_seeded[Result](job: Callable[[], Result]) -> Result:
    """A job may run in the caller's process, so the global generators that training seeds are restored."""
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            torch.manual_seed(0)
            return job()
    finally:
        np.random.set_state(numpy_state)
