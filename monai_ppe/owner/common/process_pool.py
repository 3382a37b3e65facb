"""Run a job on many files, on all cores, in bounded memory."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, wait
from functools import partial
from itertools import islice
from pickle import PicklingError
from typing import Any, Self

from monai_ppe.core.errors import PPEError, format_error
from monai_ppe.core.progress import track_progress
from monai_ppe.owner.common.workers import enable_gc, get_worker_count, submit_job

_MAX_CHUNK_SIZE = 32
_CHUNKS_PER_WORKER = 4  # submitted in advance
_CRASH_MESSAGE = "The file crashed its decoder, or memory ran out; copy it again or remove it."


class ProcessPool:
    """Worker processes. If a decoder crashes on one file, only that file fails."""

    def __init__(self) -> None:
        self._worker_count = get_worker_count()
        self._unfinished: set[Future[Any]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Cancel or await all jobs, so that none writes files after an error."""
        wait([future for future in self._unfinished if not future.cancel()])

    def map[Item, Result](
        self,
        job: Callable[[Item], Result],
        items: Iterable[Item],
        total: int,
        name: str,
        *,
        has_large_items: bool = False,
    ) -> Iterator[tuple[Item, Result | PPEError]]:
        """Yield each item, in order, with its result or the `PPEError` that `job` raised.

        With `has_large_items`, such as volumes, a worker receives one item at a time.
        """
        return self.map_chunks(partial(_apply_to_each, job), items, total, name, has_large_items=has_large_items)

    def map_chunks[Item, Result](
        self,
        job: Callable[[list[Item]], list[Result | PPEError]],
        items: Iterable[Item],
        total: int,
        name: str,
        *,
        has_large_items: bool = False,
    ) -> Iterator[tuple[Item, Result | PPEError]]:
        """Like `map`, for a job that takes a list of items and returns a result for each. What it raises propagates."""
        chunk_size = 1 if has_large_items else max(1, min(_MAX_CHUNK_SIZE, total // (16 * self._worker_count)))
        return track_progress(self._run_chunks(job, items, chunk_size), name, total=total, unit="files")

    def count_threads(self, item_size: int, total_size: int) -> int:
        """Return an item's share of the cores, so that one that is most of the work does not leave them idle."""
        return max(1, math.ceil(self._worker_count * item_size / max(1, item_size, total_size)))

    def _run_chunks(
        self, job: Callable[[Any], Any], items: Iterable[Any], chunk_size: int
    ) -> Iterator[tuple[Any, Any]]:
        pending_items = iter(items)
        running: deque[tuple[list[Any], Future[Any]]] = deque()
        while True:
            while len(running) < _CHUNKS_PER_WORKER * self._worker_count and (
                chunk := list(islice(pending_items, chunk_size))
            ):
                running.append((chunk, self._submit_chunk(job, chunk)))
            if not running:
                return
            chunk, future = running.popleft()
            try:
                results = self._get_result(future)
            except BrokenExecutor:
                results = self._retry_individually(job, chunk)
            yield from zip(chunk, results)

    def _submit_chunk(self, job: Callable[[Any], Any], chunk: list[Any]) -> Future[Any]:
        future = submit_job(_run_chunk, job, chunk, os.getcwd())
        self._unfinished.add(future)
        return future

    def _get_result(self, future: Future[Any]) -> list[Any]:
        try:
            return future.result()
        except PicklingError as error:
            raise _create_start_error(error) from error
        finally:
            if future.done():
                self._unfinished.discard(future)

    def _retry_individually(self, job: Callable[[Any], Any], chunk: list[Any]) -> list[Any]:
        """Find the items that crash a worker. An item fails only if it ran alone, and the job itself can be loaded."""
        wait(self._unfinished)
        try:
            self._get_result(self._submit_chunk(job, []))
        except BrokenExecutor as error:
            raise _create_start_error(error) from error
        results = []
        for item in chunk:
            try:
                results += self._get_result(self._submit_chunk(job, [item]))
            except BrokenExecutor:
                results.append(PPEError(_CRASH_MESSAGE))
        return results


def _create_start_error(error: BaseException) -> PPEError:
    last_line = str(error.__cause__ or error).strip('"\n').splitlines()[-1]
    return PPEError(
        f"A worker process could not start its job ({format_error(Exception(last_line))}). No image is at fault: "
        "check the installation and the free memory, and that any scheme of your own can be pickled."
    )


def _run_chunk(job: Callable[[Any], Any], chunk: list[Any], working_directory: str) -> list[Any]:
    os.chdir(working_directory)
    results = job(chunk)
    enable_gc()
    return results


def _apply_to_each(job: Callable[[Any], Any], chunk: list[Any]) -> list[Any]:
    results = []
    for item in chunk:
        try:
            results.append(job(item))
        except PPEError as error:
            results.append(error)
        enable_gc()
    return results
