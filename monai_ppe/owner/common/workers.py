"""The worker processes, which all jobs of a thread share.

Workers are spawned on every platform, and inherit no state. A job is pickled by value, including any closure, and
the caller's main script is not imported again.
"""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from loky import ProcessPoolExecutor

_IDLE_TIMEOUT_SECONDS = 60  # an idle worker then exits
_FEEDER_TIMEOUT_SECONDS = 1
_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",  # each core has a worker, so torch and BLAS get one thread
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # with psutil installed, loky would restart a worker that imports torch
}


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.executors_by_pid: dict[int, ProcessPoolExecutor] = {}  # a forked process cannot use its parent's executor


_thread_state = _ThreadState()
_frozen_module_count: int | None = None  # None outside a worker


def get_worker_count() -> int:
    return os.process_cpu_count() or 1


def start_workers(module: str) -> None:
    """Start the workers and have them import `module`, concurrently with this process's own imports."""
    for _ in range(get_worker_count()):
        submit_job(_import_module, module)


def submit_job(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Call `function` in a worker. If a worker has crashed, all are replaced first."""
    try:
        return _get_executor().submit(function, *arguments)
    except BrokenExecutor:
        del _thread_state.executors_by_pid[os.getpid()]
        return _get_executor().submit(function, *arguments)


def stop_workers() -> None:
    """Kill this thread's workers, with the jobs that they are running. A later job starts new ones."""
    executor = _thread_state.executors_by_pid.pop(os.getpid(), None)
    if executor is None:
        return
    feeder_thread = executor._call_queue._thread  # it holds semaphores, and loky does not wait for it
    executor.shutdown(kill_workers=True)
    if feeder_thread is not None:
        feeder_thread.join(_FEEDER_TIMEOUT_SECONDS)


def enable_gc() -> None:
    """Resume garbage collection in a worker, except of the libraries that it has imported so far.

    loky runs a full collection every second, and one over numba and torch would take half of that second.
    """
    global _frozen_module_count
    if _frozen_module_count not in (None, len(sys.modules)):
        _frozen_module_count = len(sys.modules)
        gc.freeze()
        gc.enable()


def _get_executor() -> Executor:
    pid = os.getpid()
    if pid not in _thread_state.executors_by_pid:
        # A scheduler's task may be a daemon, which may not have children lest they be orphaned. These exit with it.
        multiprocessing.current_process().daemon = False
        atexit.register(stop_workers)  # an Airflow task runs only the handlers that were registered after its fork
        read_end, _ = _get_parent_pipe(pid)
        _thread_state.executors_by_pid[pid] = ProcessPoolExecutor(
            get_worker_count(),
            timeout=_IDLE_TIMEOUT_SECONDS,
            initializer=_initialize_worker,
            initargs=(read_end,),
            env=_WORKER_ENVIRONMENT,
        )
    return _thread_state.executors_by_pid[pid]


@cache
def _get_parent_pipe(pid: int) -> tuple[Connection, Connection]:
    """Return a pipe that is never written to. A worker reads end-of-file from it when the process `pid` exits."""
    return multiprocessing.Pipe(duplex=False)


def _initialize_worker(parent_pipe: Connection) -> None:
    global _frozen_module_count
    _frozen_module_count = 0
    gc.disable()  # imports make many objects and no garbage; `enable_gc` ends this
    atexit.register(os._exit, 0)  # a worker has nothing to save, and unloading its libraries takes long
    _redirect_output()
    import cv2

    def exit_with_parent() -> None:
        try:
            parent_pipe.recv()
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(1)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _redirect_output() -> None:
    """Send what a plugin prints to standard error, and discard what a native decoder does.

    The parent's standard output holds only its result. A decoder's message names no file, and its error is reported.
    """
    sys.stdout = sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 1)
    os.dup2(null_descriptor, 2)


def _import_module(module: str) -> None:
    import_module(module)
