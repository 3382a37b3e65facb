import pickle
import struct
import warnings
import zlib

import nibabel
import numpy as np
import pytest
from helpers import save_image, write_dicom
from mock_pacs import read_by_both_routes
from PIL import Image
from pydicom import uid
from reader_helpers import (
    GRAY,
    read_pixels,
)

from monai_ppe import PPEError
from monai_ppe.owner.images.readers import read_frames, read_header
from monai_ppe.owner.images.readers.common import NotAnImageError, SliceRequiredError


def test_volume_requires_slice_selection(tmp_path):
    volume = np.stack([GRAY, ~GRAY, GRAY // 2])
    nibabel.Nifti1Image(volume.T, np.diag([-1, -1, 1, 1])).to_filename(tmp_path / "a.nii")
    save_image(tmp_path / "a.tif", GRAY, save_all=True, append_images=[Image.fromarray(frame) for frame in volume[1:]])
    for path in (tmp_path / "a.nii", tmp_path / "a.tif", write_dicom(tmp_path / "a", volume)):
        with pytest.raises(SliceRequiredError, match="3 slices") as error:
            read_pixels(path)
        assert pickle.loads(pickle.dumps(error.value)).frame_count == 3  # as when a worker returns it
        assert np.array_equal(read_pixels(path, "middle"), ~GRAY)
        assert np.array_equal([image[0] for _, image in read_by_both_routes(path, "all")], volume)


@pytest.mark.parametrize("kept_fraction", [0.1, 0.6])
def test_truncated_file_is_rejected(tmp_path, kept_fraction):
    for path in (
        write_dicom(tmp_path / "a", GRAY),
        write_dicom(tmp_path / "b", GRAY, syntax=uid.RLELossless),
        save_image(tmp_path / "c.png", GRAY),
    ):
        path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
        with pytest.raises(PPEError) as error:
            read_pixels(path)
        assert not isinstance(error.value, NotAnImageError)


def test_read_header_rejects_oversized_image(tmp_path):
    png = bytearray(save_image(tmp_path / "a.png", GRAY).read_bytes())
    png[16:24] = struct.pack(">II", 11000, 11000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    for path in (tmp_path / "a.png", write_dicom(tmp_path / "b", GRAY, Rows=60000, Columns=60000)):
        with pytest.raises(PPEError, match="past the limit"):
            read_header(path)


def test_read_frames_restores_warning_filters(tmp_path):
    for _ in read_frames(write_dicom(tmp_path / "a", np.stack([GRAY, GRAY])), "all"):
        assert warnings.filters[0] != ("ignore", None, Warning, None, 0)
