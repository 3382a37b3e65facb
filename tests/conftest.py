import hashlib
import os
import pickle
from concurrent.futures import Executor, Future
from unittest import mock

import cloudpickle
import pytest
from helpers import run_export, write_class_directories
from hypothesis import HealthCheck, settings

from monai_ppe import generate_key

os.environ.setdefault("OMP_NUM_THREADS", "1")  # test files run in parallel
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.pop("MONAI_PPE_KEY_FILE", None)
settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


def create_seeded_key(path):
    """The key determines splits and ciphertext, so a random key would make tests nondeterministic."""
    with mock.patch("secrets.token_bytes", return_value=hashlib.sha256(path.name.encode()).digest()):
        generate_key(path)
    return path


@pytest.fixture
def key(tmp_path):
    return create_seeded_key(tmp_path / "keys/owner.key")


class _InlineExecutor(Executor):
    def submit(self, function, /, *arguments):
        future = Future()
        try:
            future.set_result(function(*pickle.loads(cloudpickle.dumps(arguments))))  # as a worker receives them
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.fixture(scope="module")
def inline_workers():
    """Run the process pool's jobs in this process, so that no worker has to import torch."""
    with mock.patch("monai_ppe.owner.common.workers._get_executor", _InlineExecutor):
        yield


@pytest.fixture(scope="module")
def make_export(tmp_path_factory):
    """A factory that exports one small two-class dataset, cached by its arguments."""
    directory = tmp_path_factory.mktemp("exported")
    write_class_directories(directory / "source", {"smooth": 30, "rough": 30})

    def create_export(scheme="tiles", *options, key="a"):
        output_directory, key_file = (
            directory / "-".join(map(str, (scheme, key, *options))).replace(",", "-"),
            directory / f"{key}.key",
        )
        if not key_file.exists():
            create_seeded_key(key_file)
        if not output_directory.exists():
            run_export(directory / "source", output_directory, key_file, "--scheme", scheme, "--public-data", *options)
        return output_directory

    create_export.directory = directory
    return create_export
