"""No other test runs the benchmarks, so these detect a rename that breaks their imports."""

import importlib
import pkgutil

import pytest
from helpers import ROOT

from benchmarks.speed.compare import JOBS

MODULE_PATHS = sorted(path.relative_to(ROOT) for path in ROOT.glob("benchmarks/*/[!_]*.py"))


def test_every_benchmark_module_is_importable():
    assert MODULE_PATHS
    for path in MODULE_PATHS:
        importlib.import_module(".".join(path.with_suffix("").parts))


@pytest.mark.parametrize("job", JOBS)
def test_speed_job_resolves_to_a_function(job):
    assert callable(pkgutil.resolve_name(JOBS[job]))
