"""Windows, depth and redaction of a volume."""

import numpy as np
import pytest
from volume_helpers import draw_phantom, draw_text_mask, prepare_files, write_nifti, write_series

from monai_ppe.core.cipher_spec import MAX_DEPTH
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images import text
from monai_ppe.owner.images.boxes import create_box_mask
from monai_ppe.owner.images.preprocessing import ExclusionReason
from monai_ppe.owner.images.volumes import Window, WindowRequiredError, parse_windows
from monai_ppe.owner.images.volumes.depth import plan_slabs, reduce_slabs

PHANTOM = draw_phantom(shape=(6, 32, 32), lesion_slices=range(2, 3))
TEXT_MASK = draw_text_mask((128, 128), origin=(8, 16))


@pytest.fixture
def prepare_values(tmp_path):
    def prepare(values, *windows, **options):
        path = write_nifti(tmp_path / "a.nii", PHANTOM._replace(values=values))
        return prepare_files([path], *windows, size=values.shape[-1], **options)

    return prepare


def draw_text_volume(text_value, background=None):
    values = draw_phantom(shape=(5, 128, 128)).values
    if background is not None:
        values[:, :24] = background
    values[:, TEXT_MASK] = text_value
    return values


def test_windows_parse_and_round_trip():
    windows = parse_windows(["Lung", "-600.5, 1500", "brain"])
    assert windows == (Window(-600, 1500), Window(-600.5, 1500), Window(40, 80))
    assert parse_windows(list(map(str, windows))) == windows


@pytest.mark.parametrize(
    "texts", [["liver"], ["40"], ["40,0"], ["nan,5"], ["1,inf"], ["1,2,3"], ["brain", "40,80"], ["1,2"] * 4]
)
def test_invalid_windows_are_rejected(texts):
    with pytest.raises(PPEError, match="--window"):
        parse_windows(texts)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.float32, np.float64])
def test_each_window_is_a_channel_for_the_whole_volume(prepare_values, dtype):
    pixels = prepare_values(PHANTOM.values.astype(dtype), "soft-tissue", "lung").pixels
    for channel, (low, width) in enumerate([(-160, 400), (-1350, 1500)]):
        expected = ((PHANTOM.values - low) / width).clip(0, 1) * 255
        assert np.abs(pixels[:, channel] - expected).max() < 0.501
    assert pixels.shape == (6, 3, 32, 32)
    assert not pixels[:, 2].any()


def test_ct_uses_its_own_window_or_is_refused(tmp_path):
    with_window = [
        write_series(tmp_path / "a", PHANTOM, WindowCenter=[40, -600], WindowWidth=[400, 1500]),
        [write_nifti(tmp_path / "a.nii", PHANTOM, cal_min=-160, cal_max=240)],
    ]
    for files in with_window:
        assert prepare_files(files).windows == (Window(40, 400),)
        assert prepare_files(files, "bone").windows == (Window(400, 1800),)
    without_window = [
        write_series(tmp_path / "b", PHANTOM),
        [write_nifti(tmp_path / "b.nii", PHANTOM)],
        [write_nifti(tmp_path / "c.nii", PHANTOM, cal_min=-1000, cal_max=PHANTOM.values.max())],
    ]
    for files in without_window:
        with pytest.raises(WindowRequiredError, match="--window"):
            prepare_files(files)


def test_robust_range_ignores_outliers_and_keeps_a_small_bright_lesion(prepare_values):
    values = np.random.default_rng(0).normal(300, 30, (8, 64, 64)).astype(np.float32)
    values[:, :8] = -2000
    values[:, 8:16] = 0
    values[0, 20, 20:23] = [60_000, np.nan, np.inf]
    values[4, 40, 40:42] = 550
    pixels = prepare_values(values).pixels[:, 0]
    assert not pixels[:, :16].any()
    assert 110 < pixels[1, 16:].mean() < 150
    assert pixels[4, 40, 40] > pixels[1].max() + 40


@pytest.mark.parametrize(("dtype", "value", "expected"), [("u1", 1, 255), ("f4", 0.01, 255), ("u1", 90, 90)])
def test_mask_spans_the_range_and_8_bit_values_are_kept(prepare_values, dtype, value, expected):
    is_body = PHANTOM.values > -500
    assert np.array_equal(prepare_values((is_body * value).astype(dtype)).pixels[:, 0], is_body * expected)


def test_larger_depth_pads_and_never_interpolates(prepare_values):
    prepared = prepare_values(PHANTOM.values, "lung", depth=9)
    assert np.array_equal(prepared.pixels[1:7], prepare_values(PHANTOM.values, "lung").pixels)
    assert not prepared.pixels[[0, 7, 8]].any()
    assert list(map(len, prepared.sources)) == [0, 1, 1, 1, 1, 1, 1, 0, 0]


def test_default_depth_keeps_every_slice_up_to_the_limit():
    assert plan_slabs(500, None) == [range(index, index + 1) for index in range(500)]
    slabs = plan_slabs(1500, None)
    assert len(slabs) == MAX_DEPTH
    assert [index for slab in slabs for index in slab] == list(range(1500))
    for depth in (0, MAX_DEPTH + 1):
        with pytest.raises(PPEError, match=f"--depth is {depth}"):
            plan_slabs(5, depth)


@pytest.mark.parametrize("lesion_value", [60, 160])
@pytest.mark.parametrize("depth", [1, 2, 3, 5, 13])
def test_reduction_keeps_the_contrast_of_a_lesion_at_any_position(lesion_value, depth):
    for start in range(24):
        for thickness in (1, 2, 5, 9):
            slices = np.full((24, 1, 1, 1), 110, np.uint8)
            slices[start : start + thickness] = lesion_value
            assert lesion_value in reduce_slabs(slices, plan_slabs(24, depth))


def test_constant_slices_are_kept_and_a_constant_volume_is_excluded(prepare_values):
    values = PHANTOM.values.copy()
    values[:5] = -1000
    prepared = prepare_values(values, "soft-tissue", redact_text=True)
    assert (prepared.exclusion_reason, len(prepared.pixels)) == (None, 6)
    assert prepare_values(values, "5000,10").exclusion_reason is ExclusionReason.CONSTANT


@pytest.mark.parametrize("depth", [None, 2])
def test_text_is_redacted_in_every_slice(prepare_values, depth):
    prepared = prepare_values(draw_text_volume(3000), "lung", redact_text=True, depth=depth, thread_count=2)
    assert prepared.exclusion_reason is None
    assert not prepared.pixels[:, 0, TEXT_MASK].any()
    assert prepared.pixels[:, 0, 40:].all()
    assert all(create_box_mask(boxes, (128, 128))[TEXT_MASK].all() for boxes in prepared.boxes)


def test_text_that_the_window_nearly_hides_is_redacted(prepare_values):
    values = draw_text_volume(3000, background=237)
    windowed = prepare_values(values, "soft-tissue").pixels[0]
    assert not text.find_text(windowed).boxes
    assert windowed[0, TEXT_MASK].min() > windowed[0, 0, 0]
    assert not prepare_values(values, "soft-tissue", redact_text=True).pixels[:, 0, TEXT_MASK].any()


def test_recurring_text_is_redacted_in_a_slice_where_it_is_not_detected(prepare_values):
    values = draw_text_volume(3000)
    values[2, TEXT_MASK] = -994
    assert prepare_values(values[1:3], "lung", redact_text=True).pixels[1, 0, TEXT_MASK].all()
    assert not prepare_values(values, "lung", redact_text=True).pixels[:, 0, TEXT_MASK].any()


@pytest.mark.parametrize("axes", [(1, 0, 2), (2, 0, 1)])
def test_text_is_redacted_in_the_acquired_plane_of_a_resliced_series(tmp_path, axes):
    shape = np.array([3, 128, 128])[np.argsort(axes)]
    phantom = draw_phantom(shape=tuple(shape), spacing=(1, 1, 1)).reorder_axes(axes, (1, -1, 1))
    phantom.values[:] = -1000
    phantom.values[1, TEXT_MASK] = 3000
    files = write_series(tmp_path, phantom)
    assert prepare_files(files, "soft-tissue", size=160).pixels.any()
    assert not prepare_files(files, "soft-tissue", size=160, redact_text=True).pixels.any()


def test_text_is_redacted_after_tilt_correction_and_resampling(tmp_path):
    values = np.where(TEXT_MASK, 3000, -1000)[None].repeat(3, axis=0).astype(np.int16)
    files = write_series(
        tmp_path, PHANTOM._replace(values=values, steps=np.array([[0, 9, 20], [0, 1.2, 0], [1, 0, 0]]))
    )
    assert prepare_files(files, "soft-tissue", size=96).pixels.any()
    assert not prepare_files(files, "soft-tissue", size=96, redact_text=True).pixels.any()


def test_declared_text_that_is_not_found_excludes_the_volume(tmp_path):
    files = write_series(tmp_path, PHANTOM, BurnedInAnnotation="YES")
    assert prepare_files(files, "bone", redact_text=True).exclusion_reason is ExclusionReason.TEXT_NOT_FOUND
    assert prepare_files(files, "bone").exclusion_reason is None
