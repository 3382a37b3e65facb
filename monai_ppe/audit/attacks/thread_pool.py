"""Solve puzzles in parallel. The solver's compiled loop releases the GIL, so threads use every core."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return the results in the order of `items`."""
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        return list(executor.map(function, items))
