"""Read the attacker's training set from `--public`."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby, islice
from operator import attrgetter
from pathlib import Path

import numpy as np

from monai_ppe.audit.image_store import find_nonconstant_slices, select_evenly
from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.letterbox import convert_channels
from monai_ppe.owner.images.volumes import SliceWindows, prepare_frames, prepare_volume_for_spec, read_volume

_MAX_SLICES_PER_VOLUME = 100


def check_public_directory(directory: Path | None) -> None:
    if directory is not None and not directory.is_dir():
        raise PPEError(f"--public {directory} is not a directory. Pass a directory of images or volumes.")


def read_public_images(directory: Path, spec: CipherSpec, max_count: int) -> np.ndarray:
    """Return a seeded NCHW sample of the readable images under `directory`. Raises `PPEError` if there is none.

    If `spec` is of volumes, these are slices in its windows, from NIfTI files and from directories of one series each.
    """
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    images = _read_slices(paths, spec) if spec.is_volume else _read_images(paths, spec)
    selected = [convert_channels(image, spec.channels) for image in islice(images, max_count)]
    if not selected:
        raise PPEError(f"{directory} contains no readable {'volumes' if spec.is_volume else 'images'}; check --public.")
    return np.stack(selected)


def _read_images(paths: list[Path], spec: CipherSpec) -> Iterator[np.ndarray]:
    windows = SliceWindows.from_spec(spec, selects_slices=False)
    for index in np.random.default_rng(0).permutation(len(paths)):
        with suppress(PPEError):
            yield next(prepare_frames(paths[index], windows, size=spec.size, redact_text=False, slices="middle")).pixels


def _read_slices(paths: list[Path], spec: CipherSpec) -> Iterator[np.ndarray]:
    """A directory that is not one series is read file by file."""
    rng = np.random.default_rng(0)
    get_parent = attrgetter("parent")
    directories = [list(files) for _, files in groupby(sorted(paths, key=get_parent), get_parent)]
    for index in rng.permutation(len(directories)):
        files = directories[index]
        separate_files = (_read_volume_slices([files[number]], spec) for number in rng.permutation(len(files)))
        yield from _read_volume_slices(files, spec) or chain.from_iterable(separate_files)


def _read_volume_slices(files: list[Path], spec: CipherSpec) -> list[np.ndarray]:
    """Return evenly spaced slices, or an empty list if `files` are not one volume."""
    try:
        slices = prepare_volume_for_spec(read_volume(files), spec, redact_text=False).pixels
    except PPEError:
        return []
    indices = find_nonconstant_slices(slices, spec.visible_bits)
    return list(slices[select_evenly(indices, _MAX_SLICES_PER_VOLUME)])
