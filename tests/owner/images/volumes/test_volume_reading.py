"""One volume gives one sample in every format and storage order, or an error that names the cause."""

import shutil
from itertools import permutations, product

import nibabel
import numpy as np
import pydicom
import pytest
from scipy.spatial.transform import Rotation
from volume_helpers import (
    draw_phantom,
    prepare_files,
    read_real_values,
    update_tags,
    write_enhanced_file,
    write_nifti,
    write_series,
)

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.volumes import SliceSource, VolumeFile, read_volume, reading

PHANTOM = draw_phantom(shape=(6, 12, 14), spacing=(5, 2, 1.5), lesion_slices=range(1, 2))
STORAGE_ORDERS = list(product(permutations(range(3)), product((1, -1), repeat=3)))


@pytest.fixture
def series(tmp_path):
    return write_series(tmp_path / "ct", PHANTOM)


def test_shuffled_series_is_read_in_hu_from_feet_to_head_with_its_sources(series):
    order = [3, 0, 5, 1, 4, 2]
    files = [series[index].read_bytes() for index in order]
    assert np.array_equal(read_real_values(files), PHANTOM.values)
    assert read_volume(files).sources == tuple(SliceSource(order.index(index), 0) for index in range(6))


@pytest.mark.parametrize("degrees", [(0, 0, 0), (20, -12, 8), (0, 0, 45)])
def test_sample_is_independent_of_format_and_storage_order(tmp_path, degrees):
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    phantom = PHANTOM._replace(steps=PHANTOM.steps @ rotation.T)
    expected = prepare_files([write_nifti(tmp_path / "a.nii.gz", phantom)], "soft-tissue").pixels
    assert expected.shape == (6, 1, 32, 32)
    for index, (axes, signs) in enumerate(STORAGE_ORDERS):
        stored = phantom.reorder_axes(axes, signs)
        inputs = [[write_nifti(tmp_path / "b.nii", stored)]]
        if index % 9 == 0:
            inputs += [write_series(tmp_path / str(index), stored), [write_enhanced_file(tmp_path / "c.dcm", stored)]]
        for files in inputs:
            assert np.array_equal(prepare_files(files, "soft-tissue").pixels, expected), (axes, signs, files[0].name)


@pytest.mark.parametrize(
    ("spacing", "axes", "signs"),
    [((2, 2, 2), (0, 1, 2), (1, 1, 1)), ((2, 6, 2), (1, 0, 2), (-1, -1, 1)), ((2, 2, 6), (2, 0, 1), (-1, -1, 1))],
)
def test_slices_are_axial_unless_another_axis_is_thick(tmp_path, spacing, axes, signs):
    phantom = draw_phantom(shape=(6, 7, 8), spacing=spacing)
    files = write_series(tmp_path, phantom.reorder_axes((2, 0, 1)))
    assert np.array_equal(read_real_values(files), phantom.reorder_axes(axes, signs).values)
    sources = prepare_files(files, "bone").sources[0]
    assert sources == (SliceSource(7, 0),) if axes[0] == 2 else len(sources) == 8


def test_enhanced_frames_are_ordered_by_position_and_can_be_selected(tmp_path):
    path = write_enhanced_file(tmp_path / "a.dcm", PHANTOM, frame_order=[2, 0, 1, 5, 4, 3])
    assert [source.frame for source in read_volume([path]).sources] == [1, 2, 0, 5, 4, 3]
    assert np.array_equal(read_real_values([VolumeFile(path, frame_indices=(0, 1, 2))]), PHANTOM.values[:3])


@pytest.mark.parametrize("slopes", [(0.5,), (1, 0.5, 0.25)])
def test_pet_rescale_gives_the_sample_of_a_float_nifti(tmp_path, slopes):
    phantom = PHANTOM._replace(values=(PHANTOM.values + 1000).astype(np.float64))
    files = write_series(tmp_path / "pet", phantom, slopes=slopes, intercept=0, Modality="PT", WindowWidth=9)
    assert np.array_equal(read_real_values(files), phantom.values)
    expected = prepare_files([write_nifti(tmp_path / "a.nii", phantom)])
    assert np.array_equal(prepare_files(files).pixels, expected.pixels)


def test_monochrome1_inverts_mr_but_not_hounsfield_units(tmp_path):
    files = write_series(tmp_path / "ct", PHANTOM, PhotometricInterpretation="MONOCHROME1")
    assert np.array_equal(read_real_values(files), PHANTOM.values)
    magnitude = PHANTOM.values + 1000
    tags = {"Modality": "MR", "PixelRepresentation": 0, "BitsStored": 12, "PhotometricInterpretation": "MONOCHROME1"}
    files = write_series(tmp_path / "mr", PHANTOM._replace(values=4095 - magnitude), intercept=0, **tags)
    assert np.array_equal(read_real_values(files), magnitude)


@pytest.mark.parametrize(("padding", "expected"), [(-2000, -3024), (0, -1024), (4000, -1000)])
def test_padding_keeps_its_value_unless_it_is_bright(tmp_path, padding, expected):
    values = PHANTOM.values.copy()
    values[:, 0] = padding - 1024
    files = write_series(tmp_path, PHANTOM._replace(values=values), PixelPaddingValue=padding)
    values[:, 0] = expected
    assert np.array_equal(read_real_values(files), values)


def test_shutter_hides_its_region(tmp_path):
    edges = {"UpperHorizontal": 7, "LowerHorizontal": 12, "LeftVertical": 1, "RightVertical": 14}
    tags = {f"Shutter{name}Edge": value for name, value in edges.items()}
    values = read_real_values(write_series(tmp_path, PHANTOM, ShutterShape="RECTANGULAR", **tags))
    assert (values[:, :6] == -1000).all()
    assert np.array_equal(values[:, 6:], PHANTOM.values[:, 6:])


@pytest.mark.parametrize("has_sform", [True, False])
def test_sform_takes_precedence_over_qform(tmp_path, has_sform):
    image = nibabel.load(write_nifti(tmp_path / "a.nii", PHANTOM))
    affine = image.affine.copy()
    image.set_qform(np.diag([-1, 1, 1, 1]) @ affine, code=1)
    image.set_sform(affine, code=int(has_sform))
    expected = PHANTOM.values if has_sform else PHANTOM.values[:, :, ::-1]
    assert np.array_equal(read_real_values([image.to_bytes()]), expected)


def test_gantry_tilt_is_corrected_in_both_formats(tmp_path):
    values = np.full((4, 12, 15), -1000, np.int16)
    for index in range(4):
        values[index, 8 - index, 7] = 1000  # a straight rod, in slices that each start one row later
    phantom = PHANTOM._replace(values=values, steps=np.array([[0, 1, 4], [0, 1, 0], [1, 0, 0]]))
    for files in (write_series(tmp_path / "ct", phantom), [write_nifti(tmp_path / "a.nii", phantom)]):
        pixels = prepare_files(files, "soft-tissue", size=15).pixels
        assert np.argwhere(pixels).tolist() == [[index, 0, 8, 7] for index in range(4)]
    with pytest.raises(PPEError, match="gantry tilt of 63 degrees"):
        steep = phantom._replace(steps=np.array([[0, 8, 4], [0, 1, 0], [1, 0, 0]]))
        prepare_files(write_series(tmp_path / "steep", steep), "bone")


def test_exact_copy_of_a_slice_is_dropped(series, tmp_path):
    copy = tmp_path / "copy"
    shutil.copy(series[2], copy)
    update_tags(copy, SOPInstanceUID="1.2.3")
    assert np.array_equal(read_real_values([*series, copy, series[4]]), PHANTOM.values)


def test_missing_slices_are_counted_and_located(series):
    with pytest.raises(PPEError, match=r"missing slices \(2 at a spacing of 5 mm.*between IM0002 and IM0005"):
        read_volume([*series[:2], *series[4:]])


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"ImagePositionPatient": [-60, -70, 127.5]}, "uneven slice spacing .from 5 to 7.5 mm"),
        ({"ImagePositionPatient": [-60, -70, 120]}, "repeated with different pixels"),
        ({"ImagePositionPatient": [-50, -70, 125]}, "shifted in its plane"),
        ({"ImagePositionPatient": None}, "IM0006: .*no valid ImagePositionPatient"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "differ in orientation"),
        ({"PixelSpacing": [1, 1]}, "differ in PixelSpacing"),
        ({"Rows": 6}, "differ in size"),
        ({"SeriesInstanceUID": "1.2.3"}, "differ in SeriesInstanceUID"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}, "mosaic"),
        ({"PixelData": bytes(8)}, "IM0006: .*cut off"),
    ],
)
def test_irregular_series_is_rejected_with_its_cause(series, tags, message):
    update_tags(series[-1], **tags)
    with pytest.raises(PPEError, match=message):
        read_volume(series)


@pytest.mark.parametrize(
    ("keyword", "name"),
    [("EchoNumbers", "echoes"), ("DiffusionBValue", "b-values"), ("TemporalPositionIdentifier", "time points")],
)
def test_several_volumes_in_a_series_name_the_filter_that_selects_one(tmp_path, keyword, name):
    files = []
    for number in (1, 2):
        phantom = draw_phantom(number, shape=(3, 8, 8))
        files += write_series(tmp_path / str(number), phantom, SeriesInstanceUID="1.2", **{keyword: number})
    with pytest.raises(PPEError, match=f"several {name} .*--where '{keyword}=1"):
        read_volume(files)


def test_compressed_series_equals_the_uncompressed_one(series):
    for path in series:
        dataset = pydicom.dcmread(path)
        dataset.compress(pydicom.uid.RLELossless)
        dataset.save_as(path)
    assert np.array_equal(read_real_values(series), PHANTOM.values)


def test_invalid_inputs_are_rejected(series, tmp_path, monkeypatch):
    nifti = write_nifti(tmp_path / "a.nii", PHANTOM)
    time_series = nibabel.Nifti1Image(np.zeros((4, 4, 4, 2), np.int16), np.eye(4)).to_bytes()
    monkeypatch.setattr(reading, "MAX_VOXELS", 500)
    for files, message in [
        ([], "no files"),
        ([nifti, series[0]], "whole NIfTI volume"),
        ([series[0], nifti], "a.nii: The file is not DICOM"),
        ([nifti.read_bytes()[:-10]], "truncated"),
        ([time_series], "one time point"),
        (series, "past the limit"),
    ]:
        with pytest.raises(PPEError, match=message):
            read_volume(files)
