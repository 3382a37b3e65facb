"""Synthetic CT volumes: draw one with `draw_phantom`, and write it as a series, an enhanced file or NIfTI."""

import cv2
import numpy as np
import pydicom

from monai_ppe.owner.images.volumes import parse_windows, prepare_volume, read_volume
from sample_data.make_volumes import draw_phantom, write_enhanced_file, write_nifti, write_series

__all__ = ["draw_phantom", "write_enhanced_file", "write_nifti", "write_series"]


def prepare_files(files, *windows, size=32, redact_text=False, **options):
    volume = read_volume(files)
    return prepare_volume(volume, size=size, redact_text=redact_text, windows=parse_windows(windows), **options)


def read_real_values(files):
    volume = read_volume(files)
    return volume.rescale.apply(volume.voxels)


def update_tags(path, **tags):
    dataset = pydicom.dcmread(path)
    dataset.update(tags)
    dataset.save_as(path)


def draw_text_mask(shape, origin=(8, 24)):
    canvas = np.zeros(shape, np.uint8)
    cv2.putText(canvas, "PHANTOM 1957", origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, 255)
    return canvas > 127
