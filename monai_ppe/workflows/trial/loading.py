"""Plan an export of a trial's source, and read its training and validation samples."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.file_status import FileStatus, Problem
from monai_ppe.owner.common.process_pool import ProcessPool
from monai_ppe.owner.export import ExportOptions, plan_export
from monai_ppe.owner.export.dry_run import DryRun
from monai_ppe.owner.export.summary import count_statuses, format_causes, format_file_counts
from monai_ppe.owner.images.preprocessing import ExclusionReason
from monai_ppe.owner.images.volumes import SliceWindows, VolumeSettings, parse_windows
from monai_ppe.owner.index.file_results import FileResult
from monai_ppe.owner.index.splits import SplitSnapshot
from monai_ppe.workflows.trial.dataset import TrialDataset
from monai_ppe.workflows.trial.readers import ReadJob, TrialReader
from monai_ppe.workflows.trial.sampling import Sample, choose_reduced_depth, draw_samples, get_max_slice_count

type _FrameKey = tuple[str, int]  # source URI and frame index


@dataclass(frozen=True, kw_only=True)
class SourceSummary:
    """What a trial did with its source.

    Attributes:
        notes: cautions about the samples.
        file_summary: the status of the source's files, as `export` reports it.
        failed_count: the number of files that could not be read.
        reduced_depth: the depth that the trial chose for volumes, if it did.
        planned_splits: the splits, to be recorded under the key.
    """

    notes: list[str]
    file_summary: list[str]
    failed_count: int
    reduced_depth: int | None
    planned_splits: SplitSnapshot


class _LoadedSample(NamedTuple):
    row: FileResult
    slices: np.ndarray  # uint8 (slices, C, H, W)


def load_trial_dataset(options: ExportOptions, size: int) -> tuple[TrialDataset, SourceSummary]:
    """Read the training and validation samples at `size` px. Of a test sample, only the headers are read.

    Raises:
        PPEError: an option is invalid, or a class has no AUC on the samples that could be read.
    """
    with plan_export(options) as dry_run:
        file_results = list(dry_run.list_results())
        planned_splits = dry_run.create_split_snapshot()
        classes = dry_run.classes
        if len(classes) < (1 if dry_run.multi_label else 2):
            message = "A trial needs labels of two or more classes; give --labels, or a directory for each class."
            raise PPEError(" ".join([message, *format_causes(count_statuses(file_results)[1][:1])]))
        channels = options.channels or dry_run.detect_channels()
        training_samples = list(_list_samples(dry_run, file_results, "training"))
        validation_samples = list(_list_samples(dry_run, file_results, "validation"))

    volume_settings = None
    reduced_depth = None
    if dry_run.is_volume:
        if options.depth is None:
            reduced_depth = choose_reduced_depth(training_samples, size)
        volume_settings = VolumeSettings.parse(options.depth or reduced_depth, options.windows)
    reader = TrialReader(
        source=dry_run.source,
        size=size,
        channels=channels,
        redact_text=options.redact_text,
        slice_windows=SliceWindows(parse_windows(options.windows), is_required=options.slices is not None),
        volume_settings=volume_settings,
    )
    loader = _SplitLoader(reader, classes, file_results)
    if reduced_depth:
        loader.notes.append(
            f"To bound memory, each volume was reduced to {reduced_depth} slices, so the suggested commands have "
            f"--depth {reduced_depth}. With --depth all, a trial keeps every slice, and uses fewer volumes."
        )
    training = loader.load_split("training", training_samples)
    validation = loader.load_split("validation", validation_samples, training=training)

    dataset = TrialDataset(
        images=np.concatenate([sample.slices for sample in training + validation]),
        slice_counts=[len(sample.slices) for sample in training + validation],
        volume_settings=volume_settings,
        training_labels=_encode_labels(training, classes),
        validation_labels=_encode_labels(validation, classes),
        validation_groups=[sample.row.group for sample in validation],
        classes=classes,
        multi_label=dry_run.multi_label,
    )
    file_counts, causes = count_statuses(loader.list_results())
    summary = SourceSummary(
        notes=loader.notes,
        file_summary=[*format_causes(causes), format_file_counts(file_counts), *dry_run.notes],
        failed_count=file_counts[FileStatus.FAILED],
        reduced_depth=reduced_depth,
        planned_splits=planned_splits,
    )
    return dataset, summary


def _list_samples(dry_run: DryRun, file_results: Iterable[FileResult], split: str) -> Iterator[Sample]:
    """Every file of a volume has a row, and only one represents it."""
    for row in file_results:
        if row.is_listed and row.split == split:
            file = dry_run.find_file(row.source_uri)
            if file is not None and file.is_volume == dry_run.is_volume:
                yield Sample(file, row)


class _SplitLoader:
    """Reads splits, and collects the notes and the problems that the headers did not reveal."""

    def __init__(self, reader: TrialReader, classes: Sequence[str], file_results: list[FileResult]) -> None:
        self.notes: list[str] = []
        self._reader = reader
        self._classes = classes
        self._file_results = file_results
        self._problems: dict[_FrameKey, Problem] = {}
        self._is_volume = reader.volume_settings is not None
        self._noun = "volumes" if self._is_volume else "images"

    def load_split(
        self, split: str, samples: list[Sample], training: Sequence[_LoadedSample] = ()
    ) -> list[_LoadedSample]:
        """Read a random subset of `samples` that fits the limit, without the duplicates of `training`."""
        settings = self._reader.volume_settings
        max_slice_count = get_max_slice_count(split, self._reader.size, is_volume=self._is_volume)
        drawn = draw_samples(samples, max_slice_count, settings.depth if settings else None)
        loaded = []
        drawn_count = 0
        slice_count = 0
        with ProcessPool() as pool:
            for sample, result in self._read_samples(pool, drawn, split):
                if isinstance(result, Problem):
                    self._problems |= {(file.source_uri, sample.frame): result for file in sample.file.list_files()}
                else:
                    slice_count += len(result)
                    if slice_count > max_slice_count:
                        break
                    loaded.append(_LoadedSample(sample.row, result))
                drawn_count += 1
        if drawn_count < len(samples):
            self.notes.append(
                f"To save time, {drawn_count} of the {len(samples)} {split} {self._noun} were drawn at random."
            )
        loaded = self._drop_duplicates(loaded, training)
        self._check_classes(loaded, split, is_subset=drawn_count < len(samples))
        return loaded

    def list_results(self) -> Iterator[FileResult]:
        """Yield the planned status of each file, or the problem that reading it revealed."""
        for row in self._file_results:
            yield replace(row, problem=self._problems.get((row.source_uri, row.frame or 0), row.problem))

    def _read_samples(
        self, pool: ProcessPool, samples: list[Sample], split: str
    ) -> Iterator[tuple[Sample, np.ndarray | Problem]]:
        samples_by_uri: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            samples_by_uri[sample.file.source_uri].append(sample)
        jobs = [
            ReadJob(group[0].file, tuple(sorted(sample.frame for sample in group))) for group in samples_by_uri.values()
        ]
        description = f"reading {split} {self._noun}"
        for job, frames in pool.map(self._reader, jobs, len(jobs), description, has_large_items=self._is_volume):
            for sample in samples_by_uri[job.file.source_uri]:
                if isinstance(frames, PPEError):
                    yield sample, Problem.from_failure(str(frames))
                elif isinstance(result := frames[sample.frame], ExclusionReason):
                    yield sample, Problem(FileStatus.EXCLUDED, result.value, result.reason)
                else:
                    yield sample, result

    def _drop_duplicates(self, samples: list[_LoadedSample], training: Sequence[_LoadedSample]) -> list[_LoadedSample]:
        """Headers do not reveal duplicates, which would inflate every AUC."""
        training_hashes = {hash(sample.slices.tobytes()) for sample in training}
        unique = [sample for sample in samples if hash(sample.slices.tobytes()) not in training_hashes]
        if duplicate_count := len(samples) - len(unique):
            self.notes.append(
                f"{duplicate_count} validation {self._noun} were excluded as duplicates of training {self._noun}."
            )
        return unique

    def _check_classes(self, samples: list[_LoadedSample], split: str, *, is_subset: bool) -> None:
        counts = _encode_labels(samples, self._classes).sum(0).tolist()
        for count, name in sorted(zip(counts, self._classes)):  # an empty class is the likelier cause, so it is first
            if 0 < count < len(samples):
                continue
            remedy = "give a lower --depth so that more fit" if is_subset and self._is_volume else f"add {self._noun}"
            message = (
                f"Class {name} is in {count:.0f} of the {len(samples)} {split} {self._noun}, so its AUC is undefined; "
                f"check its spelling, {remedy}, or remove it from --classes."
            )
            _, causes = count_statuses(self.list_results())
            raise PPEError(" ".join([message, *format_causes(causes[:1] if self._problems else [])]))


def _encode_labels(samples: Sequence[_LoadedSample], classes: Sequence[str]) -> torch.Tensor:
    keys = [normalize_class_name(name) for name in classes]
    labels = torch.zeros(len(samples), len(classes))
    for label, sample in zip(labels, samples):
        for name in sample.row.labels or ():
            label[keys.index(normalize_class_name(name))] = 1
    return labels
