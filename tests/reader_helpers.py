"""Images and functions that the tests of the readers share."""

import nibabel
import numpy as np
from helpers import make_smooth_image
from mock_pacs import read_by_both_routes

GRAY = make_smooth_image(0)[0, :40].copy()
COLOR = make_smooth_image(1, channels=3)[:, :40].transpose(1, 2, 0).copy()
RAMP = np.array([[0, 100, 200, 300, 400]], np.uint16)
GRAY_12_BIT = GRAY.astype(np.uint16) * 16
WINDOW_12_BIT = {"WindowCenter": 2040.5, "WindowWidth": 4081}  # displays GRAY_12_BIT as GRAY


def read_pixels(source, slices=None):
    ((_, image),) = read_by_both_routes(source, slices)
    return image[0] if len(image) == 1 else image.transpose(1, 2, 0)


def compute_mean_error(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


def stretch_contrast(values):
    return np.rint((values - values.min()) / np.ptp(values) * 255)


def save_nifti(path, pixels):
    nibabel.Nifti1Image(pixels.T, np.diag([-1, -1, 1, 1])).to_filename(path)
    return path
