"""Grouping of scanned files into series, from a directory and from a PACS."""

import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import write_dicom
from mock_pacs import MockPacs
from volume_helpers import draw_phantom, prepare_files, write_enhanced_file, write_nifti, write_series

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers.common import SeriesInfo
from monai_ppe.owner.sources.factory import open_source
from monai_ppe.owner.sources.header_scan import scan_source
from monai_ppe.owner.sources.series import group_series
from monai_ppe.owner.sources.tag_filter import TagFilter

PHANTOM = draw_phantom(shape=(5, 8, 8))
CORONAL = PHANTOM.reorder_axes((1, 0, 2))
SAGITTAL = PHANTOM.reorder_axes((2, 0, 1))


class InProcessPool:
    def map(self, job, items, total, name):
        for item in items:
            try:
                yield item, job(item)
            except PPEError as error:
                yield item, error


def scan_groups(source, slices=None):
    files = scan_source(source, TagFilter.parse(()), slices or "all", InProcessPool())
    return list(group_series(files, slices))


def count_groups(groups):
    """Count by the cause of the problem, or else by whether the group is a volume and by its number of files."""
    return Counter(
        group.files[0].problem.cause if group.files[0].problem else (group.is_volume, len(group.files))
        for group in groups
    )


def take_slices(phantom, count):
    return phantom._replace(values=phantom.values[:count])


def test_directory_and_pacs_give_the_same_groups_and_sample(tmp_path):
    root = tmp_path / "source"
    uids = {"PatientID": "P", "StudyInstanceUID": "1.1", "SeriesInstanceUID": "1.2"}
    write_series(root / "ct", PHANTOM.reorder_axes((0, 1, 2), (-1, 1, 1)), **uids)
    write_series(root / "reference", take_slices(CORONAL, 1), **uids)
    write_series(root / "topogram", take_slices(CORONAL, 1), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(root / "mr", take_slices(SAGITTAL, 2), Modality="MR", SeriesDescription="AAHead_Scout")
    write_series(root / "dose", take_slices(PHANTOM, 1), SeriesDescription="Dose Report")
    write_series(root / "single", take_slices(PHANTOM, 1), SeriesDescription="Low dose skeletal survey")
    write_enhanced_file(root / "enhanced.dcm", PHANTOM)
    expected = prepare_files([write_nifti(tmp_path / "a.nii", PHANTOM)], "bone").pixels
    with MockPacs() as pacs:
        for path in filter(lambda path: path.is_file(), root.rglob("*")):
            pacs.add(path.read_bytes())
        for source in (open_source(root), open_source(pacs.url)):
            groups = scan_groups(source)
            counts = {"a localizer": 4, "a dose report": 1, (True, 5): 1, (True, 1): 1, (False, 1): 1}
            assert count_groups(groups) == counts
            for group in filter(lambda group: group.is_volume, groups):
                contents = (source.open(file.source_uri) for file in group.files)
                assert np.array_equal(prepare_files(contents, "bone").pixels, expected)


def test_three_plane_series_is_a_localizer_and_radiographs_stay_separate(tmp_path):
    uids = {"PatientID": "P", "StudyInstanceUID": "1.1", "SeriesInstanceUID": "1.2"}
    for index, phantom in enumerate([PHANTOM, CORONAL, SAGITTAL]):
        write_series(tmp_path / str(index), take_slices(phantom, 2), Modality="MR", **uids)
        write_dicom(tmp_path / f"view{index}", PHANTOM.values[index], Modality="DX", **uids)
    write_nifti(tmp_path / "volume.nii", PHANTOM)
    write_nifti(tmp_path / "flat.nii", take_slices(PHANTOM, 1))
    assert count_groups(scan_groups(open_source(tmp_path))) == {"a localizer": 6, (False, 1): 4, (True, 1): 1}


def test_patients_with_equal_series_uids_are_not_merged(tmp_path):
    for patient in ("a", "b"):
        write_series(tmp_path / patient, PHANTOM, StudyInstanceUID="1.1", SeriesInstanceUID="1.2")
    assert count_groups(scan_groups(open_source(tmp_path))) == {(True, 5): 2}


@pytest.mark.parametrize(("slices", "numbers"), [("all", [5, 4, 3, 2, 1]), ("middle", [3]), ("1", [4]), ("5", [])])
def test_slice_option_selects_from_a_series_by_position(tmp_path, slices, numbers):
    paths = write_series(tmp_path, PHANTOM.reorder_axes((0, 1, 2), (-1, 1, 1)))
    shutil.copy(paths[0], tmp_path / "copy")
    groups = scan_groups(open_source(tmp_path), slices)
    assert len(groups) == 6
    assert all(SeriesInfo.from_json(file.series_info.to_json()) == file.series_info for (file,), _ in groups)
    assert [file.series_info.instance_number for (file,), _ in groups if not file.problem] == numbers
    assert numbers or "no slice 5; choose one from 0 to 4" in groups[-1].files[0].problem.reason
