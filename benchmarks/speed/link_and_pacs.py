"""The jobs that time `link`, and an export from a PACS."""

import runpy
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common.workspace import Workspace
from benchmarks.speed.commands import STOCK, CommandTimer
from benchmarks.speed.inputs import Timing, create_dicom_files
from monai_ppe.core.manifest import Export, compute_class_set_id
from monai_ppe.core.predictions import Predictions


def time_link(workspace: Workspace) -> Iterator[Timing]:
    timer = CommandTimer(workspace)
    for count in (1000, 10_000):
        source = create_dicom_files(workspace, count, size=224)
        options = ("--labels", source.with_name("labels.csv"), "--size", 32, "--public-data")
        CommandTimer(workspace, repeat_count=1).time_export(source, *options)
        with tempfile.TemporaryDirectory(dir=workspace.directory) as name:
            key_directory = Path(shutil.copytree(timer.key.parent, name, dirs_exist_ok=True))
            predictions = write_random_predictions(Export(timer.output_directory), key_directory / "predictions.csv")
            (files,) = key_directory.glob("*.reports/*/files.csv")
            for suffix in (".csv", ".xlsx"):
                output_path = timer.output_directory.with_suffix(suffix)
                our_time = timer.time_cli(
                    "link", predictions, "--key-file", key_directory / timer.key.name, "--out", output_path
                )
                alternative_time = timer.time_alternative("link", predictions, files, output_path)
                job = f"`link`, {count:,} predictions to {suffix}, with scores, s"
                yield Timing(job, "pandas and scikit-learn", our_time, alternative_time)


def time_dicomweb_export(workspace: Workspace) -> Iterator[Timing]:
    orthanc = runpy.run_path(str(Path(__file__).parents[2] / "tests/orthanc.py"))["Orthanc"]
    timer = CommandTimer(workspace, repeat_count=1)
    for count, size in ((40, 2500), (1000, 224)):
        with (
            tempfile.TemporaryDirectory(dir=workspace.directory) as name,
            orthanc(Path(name), protected=False) as server,
        ):
            server.upload(create_dicom_files(workspace, count, size=size))
            our_time = timer.time_export(server.url)
            alternative_time = timer.time_alternative("download-and-export", server.url, timer.output_directory)
            job = f"`export` from a local Orthanc, {count:,} studies of {size:,} px, s"
            yield Timing(job, f"dicomweb-client and {STOCK}", our_time, alternative_time)


def write_random_predictions(export: Export, path: Path) -> Path:
    positive_probability = np.random.default_rng(0).random(len(export.ids))
    class_set = compute_class_set_id(export.manifest.class_tags)
    probabilities = np.column_stack([1 - positive_probability, positive_probability])
    Predictions(export.ids, probabilities, ["0", "1"], class_set, False).write(path)
    return path
