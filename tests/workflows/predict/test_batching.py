"""A sample's result does not depend on the samples beside it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monai_ppe.workflows.predict.batching import Batcher


def compute_results(sample_ids, batch_size):
    """Return each id's value, position and batch size; and the number of batches."""
    batches = []

    def describe_rows(batch):
        batches.append(batch)
        return np.array([[value, position, len(batch)] for position, (value,) in enumerate(batch)])

    with ThreadPoolExecutor(2) as executor:
        batcher = Batcher(describe_rows, batch_size, executor)
        samples = [batcher.enqueue_sample(np.array([sample_id]), f"{sample_id:x}") for sample_id in sample_ids]
        return [batcher.wait_for_result(sample).tolist() for sample in samples], len(batches)


@given(st.lists(st.integers(0, 40), max_size=30), st.integers(1, 8))
def test_result_equals_that_of_the_sample_alone(sample_ids, batch_size):
    results, _ = compute_results(sample_ids, batch_size)
    assert results == [compute_results([sample_id], batch_size)[0][0] for sample_id in sample_ids]
    assert [value for value, _, _ in results] == sample_ids


def test_random_ids_need_little_padding():
    _, batch_count = compute_results(np.random.default_rng(0).integers(2**32, size=800).tolist(), batch_size=8)
    assert 100 <= batch_count < 125
