"""Random sequences of an owner's commands, checked against a simple model of five invariants.

1. Nothing that was sent is deleted unless the owner asked.
2. Under one key, a patient never changes split, in every labeled export.
3. A label reaches only the image and the task that it was written for.
4. A score never counts an image that a model may have been trained or calibrated on.
5. A command that fails changes nothing that a later command depends on.
"""

import re
import shutil
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from conftest import create_seeded_key
from helpers import (
    make_noise_image,
    read_csv,
    read_directory,
    run_cli,
    run_cli_expecting_error,
    run_export,
    write_dicom,
)
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from monai_ppe import Cipher
from monai_ppe.core.manifest import Export, compute_class_set_id
from monai_ppe.core.predictions import Predictions

CLASSES = ["no", "yes"]
ALLOWED_SPLITS = {"": {"training", "validation", "test"}, "train": {"training", "validation"}, "test": {"test"}}
STEPS_BEFORE_PUBLISHING = [
    "pipeline.assign_labels",
    "pipeline.encrypt_pending_files",
    "selection.assign_splits",
    "publish._record_as_sent",
]
STEPS_WHILE_PUBLISHING = ["publish._write_images", "publish._remove_unlisted_images", "pipeline.write_report"]
TASK_BY_DIRECTORY = {"first": "effusion", "second": "effusion", "third": "fracture"}
PERMANENT_TABLES = ["runs", "sent", "splits", "placeholders", "originals", "sightings", "anchors", "generations"]
FAILING_OPTIONS = [
    ["--classes", "no,yse"],
    ["--classes", "yse,no", "--prune"],
    ["--label-column", "fracture"],
    ["--where", "Modality=US", "--prune"],
    ["--prune", "--drop-source", "unknown"],
    ["--size", 64],
]

patient_indices = st.integers(0, 7)
labels = st.sampled_from(CLASSES)
directories = st.sampled_from(list(TASK_BY_DIRECTORY))
file_indices = st.integers(0, 99)


@dataclass
class SourceFile:
    id: str
    uid: str
    patient: int
    label: str | None  # for effusion; None if the table has no row for the file
    pixels: np.ndarray

    def get_label(self, task):
        return self.label if task == "effusion" else CLASSES[self.pixels[0, 0] % 2]


@dataclass(frozen=True)
class ListedImage:
    origin: tuple[str, str, str]  # file name, UID and patient id; a new image of the same origin replaces it
    label: str


class ProcessKilled(BaseException):
    pass


class OwnerStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.key = create_seeded_key(self.root / "key")
        self.index_path = self.root / "key.index"
        self.counter = count()
        self.files = {}  # by name
        self.predefined_splits = {}  # by patient
        self.patient_ids = {}  # by patient, where it was corrected

        self.patient_by_image = {}
        self.split_by_patient = {}
        self.exported_patient_ids = {}  # by image id: the last that an export read
        self.exported_labels = {"effusion": {}, "fracture": {}}  # by image id: the last that an export was given
        self.listed_images = {directory: {} for directory in TASK_BY_DIRECTORY}  # by image id

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize()
    def export_first_files(self):
        for patient in range(6):
            self.add_file(patient, CLASSES[patient % 2])
        self.run_export("first", prune=False)
        self.older_index = self.index_path.read_bytes()
        self.run_export("third", prune=False)

    @rule(patient=patient_indices, label=labels)
    def add_file(self, patient, label):
        file_index = next(self.counter)
        self._write_file(f"file{file_index}", f"1.2.3.{file_index}", patient, label)

    @rule(index=file_indices)
    def replace_pixels(self, index):
        name, file = self._get_file(index)
        self._write_file(name, file.uid, file.patient, file.label)

    @rule(index=file_indices, patient=patient_indices, label=st.none() | labels)
    def reuse_file_name(self, index, patient, label):
        name, _ = self._get_file(index)
        self._write_file(name, f"1.2.3.{next(self.counter)}", patient, label)

    @rule(index=file_indices)
    def move_file(self, index):
        name, _ = self._get_file(index)
        new_name = f"moved{next(self.counter)}"
        (self.root / "source" / name).rename(self.root / "source" / new_name)
        self.files[new_name] = self.files.pop(name)

    @precondition(lambda self: len(self.files) > 1)
    @rule(index=file_indices)
    def delete_file(self, index):
        name, _ = self._get_file(index)
        (self.root / "source" / name).unlink()
        del self.files[name]

    @rule(index=file_indices, label=st.none() | labels)
    def change_label(self, index, label):
        self._get_file(index)[1].label = label

    @rule(patient=patient_indices, split=st.sampled_from(list(ALLOWED_SPLITS)))
    def set_predefined_split(self, patient, split):
        self.predefined_splits[patient] = split

    @rule(index=file_indices, directory=directories)
    def correct_patient_id(self, index, directory):
        """The patient's images are exported at once, which ties the new id to the split of the old one."""
        _, selected_file = self._get_file(index)
        patient = selected_file.patient
        if (
            selected_file.id not in {file.id for file in self._get_exportable_files().values()}
            or selected_file.id not in self.exported_patient_ids
        ):
            return
        self.patient_ids[patient] = f"C{next(self.counter)}"
        for name, file in self.files.items():
            if file.patient == patient:
                self._write_file(name, file.uid, patient, file.label, file.pixels)
        self.run_export(directory, prune=True)

    @rule()
    def export_for_inference(self):
        run_export(self.root / "source", self.root / "inference", self.key, "--keep-text")
        test_ids = {entry.id for entry in Export(self.root / "inference").splits["test"]}
        assert {file.id for file in self.files.values()} <= test_ids
        self.exported_patient_ids |= {
            file.id: self._get_patient_id(file.patient)
            for file in self.files.values()
            if file.id in self.exported_patient_ids
        }

    @precondition(lambda self: self._get_exportable_files())
    @rule(directory=directories, prune=st.booleans())
    def run_export(self, directory, prune):
        self._invoke_export(directory, *["--prune"] * prune)
        task = TASK_BY_DIRECTORY[directory]
        expected = self._compute_expected_images(directory, prune)
        actual = Export(self.root / directory)
        assert {path.stem for path in (self.root / directory).glob("images/*")} == set(actual.ids) == set(expected)

        names = dict(zip(self._get_class_tags(task), CLASSES))
        for split, entries in actual.splits.items():
            for image_id, class_index in entries:
                assert names[actual.manifest.class_tags[class_index]] == expected[image_id].label
                assert self.split_by_patient.setdefault(self.patient_by_image[image_id], split) == split
        for file in self._get_exportable_files().values():
            assert self._is_predefined_split_allowed(file.patient)
            self.exported_labels[task][file.id] = file.get_label(task)
            self.exported_patient_ids[file.id] = self._get_patient_id(file.patient)
        self.listed_images[directory] = expected

    @precondition(lambda self: self._get_exportable_files())
    @rule(
        directory=directories,
        prune=st.booleans(),
        step=st.sampled_from(STEPS_BEFORE_PUBLISHING + STEPS_WHILE_PUBLISHING),
    )
    def kill_export(self, directory, prune, step):
        """Nothing is cleaned up, as after a real kill."""
        before = self._read_state()
        with (
            patch(f"monai_ppe.owner.export.{step}", side_effect=ProcessKilled),
            patch("monai_ppe.owner.export.export_directory.ExportDirectory._release_lock"),
            pytest.raises(ProcessKilled),
        ):
            self._invoke_export(directory, *["--prune"] * prune)
        if step in STEPS_BEFORE_PUBLISHING:
            assert self._read_state() == before
        else:
            self.run_export(directory, prune)

    @precondition(lambda self: self._has_exported_label("yes"))
    @rule(options=st.sampled_from(FAILING_OPTIONS))
    def run_mistyped_export(self, options):
        before = self._read_state()
        self._invoke_export("first", *options, status=1)
        assert self._read_state() == before

    @precondition(lambda self: self._get_exportable_files())
    @rule()
    def run_mistyped_trial(self):
        before = self._read_state()
        options = ["--labels", self._write_table(), "--label-column", "effusion", "--classes", "no,yse", "--size", 32]
        run_cli_expecting_error(
            "trial", self.root / "source", "--out", self.root / "trial", "--key-file", self.key, *options
        )
        assert self._read_state() == before

    @rule(directory=directories)
    def restore_older_index(self, directory):
        latest_index = self.index_path.read_bytes()
        before = self._read_state()
        self.index_path.write_bytes(self.older_index)
        assert "is not the latest" in self._invoke_export(directory, status=1)
        assert self.index_path.read_bytes() == self.older_index
        self.index_path.write_bytes(latest_index)
        assert self._read_state() == before

    @rule(directory=st.sampled_from(["first", "third"]))
    def link_predictions(self, directory):
        expected_labels = self.exported_labels[TASK_BY_DIRECTORY[directory]]
        ids = sorted(expected_labels)
        class_tags = Export(self.root / directory).manifest.class_tags
        probabilities = np.full((len(ids), len(class_tags)), 1 / len(class_tags))
        classes = [str(index) for index in range(len(class_tags))]
        Predictions(ids, probabilities, classes, compute_class_set_id(class_tags), False).write(
            self.root / "predictions.csv"
        )
        with (
            patch("monai_ppe.reporting.metrics_report.write_metrics_report"),
            patch("monai_ppe.owner.results.scoring.compute_metrics"),
        ):
            output = run_cli(
                "link", self.root / "predictions.csv", "--key-file", self.key, "--out", self.root / "out.csv"
            )
        rows = {(row["id"], row["label"], row["patient"]) for row in read_csv(self.root / "out.csv")}
        assert rows == {(image_id, expected_labels[image_id], self.exported_patient_ids[image_id]) for image_id in ids}
        scored_count = sum(map(int, re.findall(r"Scored (\d+)", output)))
        test_ids = [image_id for image_id in ids if self.split_by_patient[self.patient_by_image[image_id]] == "test"]
        assert scored_count == len(test_ids) or (len(classes) == 1 and scored_count < len(test_ids))

    def _get_exportable_files(self):
        """Return the files that have a row, and whose predefined split does not contradict their patient's."""
        return {
            name: file
            for name, file in self.files.items()
            if file.label and self._is_predefined_split_allowed(file.patient)
        }

    def _is_predefined_split_allowed(self, patient):
        allowed_splits = ALLOWED_SPLITS[self.predefined_splits.get(patient, "")]
        return patient not in self.split_by_patient or self.split_by_patient[patient] in allowed_splits

    def _has_exported_label(self, label):
        is_listed = any(image.label == label for image in self.listed_images["first"].values())
        return is_listed and any(file.label == label for file in self._get_exportable_files().values())

    def _compute_expected_images(self, directory, prune):
        task = TASK_BY_DIRECTORY[directory]
        current = {
            file.id: ListedImage((name, file.uid, self._get_patient_id(file.patient)), file.get_label(task))
            for name, file in self._get_exportable_files().items()
        }
        if prune:
            return current
        current_origins = {image.origin for image in current.values()}
        earlier = self.listed_images[directory].items()
        return {image_id: image for image_id, image in earlier if image.origin not in current_origins} | current

    def _invoke_export(self, directory, *options, status=0):
        if "--label-column" not in options:
            options = (*options, "--label-column", TASK_BY_DIRECTORY[directory])
        options = ("--keep-text", "--labels", self._write_table(), *options)
        return run_export(self.root / "source", self.root / directory, self.key, *options, status=status)

    def _write_table(self):
        rows = ["file,effusion,fracture,split"]
        for name, file in self.files.items():
            if file.label:
                rows.append(
                    f"{name},{file.label},{file.get_label('fracture')},{self.predefined_splits.get(file.patient, '')}"
                )
        (self.root / "labels.csv").write_text("\n".join(rows))
        return self.root / "labels.csv"

    def _write_file(self, name, uid, patient, label, pixels=None):
        pixels = make_noise_image(next(self.counter)) if pixels is None else pixels
        write_dicom(self.root / "source" / name, pixels, PatientID=self._get_patient_id(patient), SOPInstanceUID=uid)
        (image_id,) = Cipher(self.key).encrypt(pixels[None, None]).ids
        self.files[name] = SourceFile(image_id, uid, patient, label, pixels)
        self.patient_by_image[image_id] = patient

    def _get_patient_id(self, patient):
        return self.patient_ids.get(patient, f"P{patient}")

    def _get_file(self, index):
        return list(self.files.items())[index % len(self.files)]

    def _get_class_tags(self, task):
        return Cipher(self.key).secret.compute_class_tags(CLASSES, task_number=int(task == "fracture"))

    def _read_state(self):
        """Return what later commands depend on: the published files, and the index without its caches."""
        files = {
            (directory, name): data
            for directory in TASK_BY_DIRECTORY
            for name, data in read_directory(self.root / directory).items()
            if ".partial" not in name
        }
        with closing(sqlite3.connect(self.index_path)) as index:
            tables = [index.execute(f"SELECT * FROM {table}").fetchall() for table in PERMANENT_TABLES]
            published = index.execute("SELECT * FROM exports WHERE digest IS NOT NULL").fetchall()
        return files, tables, published, (self.root / "key.generation").read_bytes()


TestOwnerStateMachine = OwnerStateMachine.TestCase
TestOwnerStateMachine.settings = settings(max_examples=12, stateful_step_count=30, phases=[Phase.generate])
