"""Batch samples so that no sample's result depends on the others.

A matrix product's rounding depends on the batch's size and on a sample's position in it. If either varied, a resumed
run would differ from a first one. So every batch is padded to one size, and a sample's id determines its position.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass

import numpy as np


@dataclass
class QueuedSample:
    values: np.ndarray
    position: int
    batch_future: Future[np.ndarray] | None = None

    @property
    def is_done(self) -> bool:
        return self.batch_future is not None and self.batch_future.done()


class Batcher:
    """Applies `compute_batch`, which returns a row for each sample, to batches of `batch_size` in `executor`."""

    def __init__(self, compute_batch: Callable[[np.ndarray], np.ndarray], batch_size: int, executor: Executor) -> None:
        self._compute_batch = compute_batch
        self._executor = executor
        self._queues: list[deque[QueuedSample]] = [deque() for _ in range(batch_size)]  # one for each position

    def enqueue_sample(self, values: np.ndarray, hexadecimal_id: str) -> QueuedSample:
        """Add a sample, and start a batch if every position is filled."""
        sample = QueuedSample(values, position=int(hexadecimal_id, 16) % len(self._queues))
        self._queues[sample.position].append(sample)
        if all(self._queues):
            self._submit_batch()
        return sample

    def wait_for_result(self, sample: QueuedSample) -> np.ndarray:
        """Return the row of `sample`, and start partial batches if it is still queued."""
        while sample.batch_future is None:
            self._submit_batch()
        return sample.batch_future.result()[sample.position].copy()

    def _submit_batch(self) -> None:
        samples = [queue.popleft() for queue in self._queues if queue]
        batch = np.repeat(samples[0].values[None], len(self._queues), axis=0)
        for sample in samples:
            batch[sample.position] = sample.values
        batch_future = self._executor.submit(self._compute_batch, batch)
        for sample in samples:
            sample.batch_future = batch_future
