import gc
import os
import signal
import subprocess
import sys
import threading
from importlib import import_module
from pathlib import Path

import pytest

from monai_ppe import PPEError
from monai_ppe.owner.common import workers
from monai_ppe.owner.common.process_pool import ProcessPool


def run_in_pool(job, items):
    with ProcessPool() as pool:
        return dict(pool.map(job, items, len(items), "test"))


def test_worker_crash_fails_only_one_item():
    def crash_on_three(item):
        if item == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    results = run_in_pool(crash_on_three, range(30))
    assert isinstance(results.pop(3), PPEError)
    assert list(results.values()) == [item for item in range(30) if item != 3]


def test_unpicklable_job_raises_start_error():
    class JobWithMissingModule:
        def __reduce__(self):
            return __import__, ("no_such_module",)

    with pytest.raises(PPEError, match="could not start.*no_such_module.*No image is at fault"):
        run_in_pool(JobWithMissingModule(), range(3))
    lock = threading.Lock()
    with pytest.raises(PPEError, match="could not start.*pickle"):
        run_in_pool(lambda item: lock, range(3))


def test_workers_use_current_working_directory(tmp_path, monkeypatch):
    run_in_pool(str, [0])
    monkeypatch.chdir(tmp_path)
    assert run_in_pool(lambda name: Path(name).resolve(), ["a"]) == {"a": tmp_path / "a"}


def test_workers_need_no_main_guard_and_exit_with_parent(tmp_path):
    script = """
import os
from monai_ppe.owner.common.process_pool import ProcessPool
print("started", flush=True)
print(*ProcessPool().map(lambda number: 2 * number, [4], 1, "test"), flush=True)
os._exit(0)
"""
    (tmp_path / "script.py").write_text(script)
    # An orphaned worker would keep the output pipe open.
    process = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=50)
    assert process.stdout == "started\n(4, 8)\n"


def test_pool_runs_in_a_forked_daemon_after_its_parent_used_one(tmp_path):
    """Schedulers run tasks in such processes."""
    script = """
import multiprocessing
from monai_ppe.owner.common.process_pool import ProcessPool

def print_doubled(number):
    print(*ProcessPool().map(lambda item: print("from a worker") or 2 * item, [number], 1, "test"), flush=True)

print_doubled(1)
task = multiprocessing.get_context("fork").Process(target=print_doubled, args=(2,), daemon=True)
task.start()
task.join()
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=50)
    assert process.stdout == "(1, 2)\n(2, 4)\n"


def test_task_that_runs_only_its_own_exit_handlers_leaks_no_semaphore():
    """Airflow forks a task, and ends it like this."""
    script = """
import atexit, multiprocessing.util, os
from monai_ppe.owner.common.process_pool import ProcessPool
atexit._clear()
print(*ProcessPool().map(str, [1], 1, "test"), flush=True)
atexit._run_exitfuncs()
os._exit(0)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=50)
    assert (process.stdout, process.stderr) == ("(1, '1')\n", "")


def test_library_that_a_later_job_imports_is_not_collected():
    def is_collected_after_import():
        workers.enable_gc()
        module = import_module("ftplib")
        workers.enable_gc()
        return gc.isenabled(), any(tracked is module for tracked in gc.get_objects())

    assert workers.submit_job(is_collected_after_import).result() == (True, False)
