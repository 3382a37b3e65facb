"""Overlap the system calls on many files. Reading, hashing and deleting a file all release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

from monai_ppe.owner.common.workers import get_worker_count

_ITEMS_PER_TASK = 64
_MAX_THREAD_COUNT = 8  # each may hold one file in memory
_DELETE_THREAD_COUNT = 16  # they wait for the disk, and need no core


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None
) -> Iterator[tuple[Item, Result]]:
    """Yield each item with its result, in order. Only the calling thread iterates over `items`."""

    def process_batch(batch: tuple[Item, ...]) -> list[tuple[Item, Result]]:
        return [(item, function(item)) for item in batch]

    thread_count = thread_count or min(get_worker_count(), _MAX_THREAD_COUNT)
    with ThreadPoolExecutor(thread_count) as executor:
        batches = batched(items, _ITEMS_PER_TASK, strict=False)
        for results in executor.map(process_batch, batches, buffersize=2 * thread_count):
            yield from results


def delete_files(paths: Iterable[str]) -> None:
    """Once a file has been written back to the disk, deleting it may wait for the disk."""
    for _ in map_in_threads(os.unlink, paths, _DELETE_THREAD_COUNT):
        pass
