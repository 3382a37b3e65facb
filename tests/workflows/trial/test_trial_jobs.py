from concurrent.futures import BrokenExecutor, Future
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch

from monai_ppe.core.errors import PPEError
from monai_ppe.workflows.trial import jobs


@pytest.mark.parametrize("worker_count", [1, 8])
def test_results_are_seeded_at_any_worker_count(inline_workers, monkeypatch, worker_count):
    monkeypatch.setattr(jobs, "get_worker_count", lambda: worker_count)
    results = dict(jobs.run_jobs([partial(torch.rand, length) for length in range(1, 7)], "test"))
    expected = torch.rand(6, generator=torch.Generator().manual_seed(0)).tolist()
    assert [results[index].tolist() for index in range(6)] == [expected[:length] for length in range(1, 7)]


def test_jobs_in_the_calling_process_restore_its_random_state(monkeypatch):
    monkeypatch.setattr(jobs, "get_worker_count", lambda: 1)
    np.random.seed(1)
    torch.manual_seed(1)
    list(jobs.run_jobs([partial(np.random.seed, 0), partial(torch.rand, 1)], "test"))
    assert np.random.rand() == np.random.RandomState(1).rand()
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(1))


def test_worker_crash_raises_and_stops_the_running_jobs(monkeypatch):
    crashed = Future()
    crashed.set_exception(BrokenExecutor())
    monkeypatch.setattr(jobs, "get_worker_count", lambda: 2)
    monkeypatch.setattr(jobs, "submit_job", mock.Mock(side_effect=[crashed, Future()]))
    monkeypatch.setattr(jobs, "stop_workers", stop_workers := mock.Mock())
    with pytest.raises(PPEError, match="memory"):
        list(jobs.run_jobs([int] * 3, "test"))
    stop_workers.assert_called_once()
