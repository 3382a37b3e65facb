"""Redaction covers text and preserves anatomy, and an image that cannot be redacted safely is excluded."""

import io
import itertools
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import ROOT, SAMPLES, make_noise_image, make_phantom, make_smooth_image, run_export, write_dicom
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from skimage import data as skimage_data

from monai_ppe.audit.attacks.name_guessing import (
    TextOrientation,
    burn_text,
    compute_candidate_costs,
    generate_fixed_length_names,
    render_name,
)
from monai_ppe.audit.leaks import guess_names
from monai_ppe.audit.sample import AuditSample
from monai_ppe.owner.images.boxes import Box, create_box_mask
from monai_ppe.owner.images.letterbox import letterbox_box, letterbox_image
from monai_ppe.owner.images.preprocessing import ExclusionReason, prepare_file, prepare_image
from monai_ppe.owner.images.text import TextDetection, convolution, network
from monai_ppe.owner.images.text.rectangles import RotatedRectangle
from monai_ppe.owner.images.text.views import create_view

NAME = "ZYGOTE^PHANTOM"


def draw_text(image, position, font_size, color=255, text=NAME, angle=0, blur_sigma=0):
    """Return a CHW image with text, and the text's mask. The detector was not trained on Pillow's default font."""
    layer = Image.new("L", image.shape[:0:-1])
    ImageDraw.Draw(layer).text(position, text, 255, ImageFont.load_default(font_size))
    alpha = np.asarray(layer.rotate(angle, Image.Resampling.BICUBIC, center=position)) / 255
    text_mask = alpha > 0.05
    if blur_sigma:
        alpha = cv2.GaussianBlur(alpha, (0, 0), blur_sigma)
    color = color if np.ndim(color) == 3 else np.reshape(color, (-1, 1, 1))
    return np.rint(image * (1 - alpha) + color * alpha).astype(np.uint8), text_mask


def redact_image(image):
    return prepare_image(image, size=None, redact_text=True)


def is_redacted(prepared, text_mask):
    return create_box_mask(prepared.boxes, text_mask.shape)[text_mask].all() and not prepared.pixels[:, text_mask].any()


@given(
    position=st.tuples(st.integers(0, 200), st.integers(0, 470)),
    font_size=st.integers(10, 32),
    color=st.sampled_from([255, (255, 255, 0), (0, 255, 0)]),
    is_inverted=st.booleans(),
    quality=st.sampled_from([None, 75, 90]),
)
def test_names_are_fully_covered(position, font_size, color, is_inverted, quality):
    image, text_mask = draw_text(make_phantom(0, 512)[None], position, font_size, color)
    image = ~image if is_inverted else image
    if quality:
        buffer = io.BytesIO()
        Image.fromarray(cv2.merge(list(image))).save(buffer, "JPEG", quality=quality)
        image = np.atleast_3d(np.array(Image.open(buffer))).transpose(2, 0, 1)
    prepared = redact_image(image)
    assert is_redacted(prepared, text_mask)
    assert prepared.redacted_fraction < 0.15


@pytest.mark.parametrize(
    "style",
    [
        {"blur_sigma": 1.4},
        {"color": make_phantom(0, 512)[None] + 28.0},
        {"angle": 15},
        {"angle": -15},
        {"text": "JK"},
        {"text": "Zygote, Phantom 1970-01-01"},
    ],
    ids=["blurred", "dim", "rising", "falling", "initials", "lower case"],
)
@pytest.mark.parametrize("position", [(20, 60), (130, 260)], ids=["margin", "lung"])
def test_low_visibility_text_is_covered(style, position):
    image, text_mask = draw_text(make_phantom(0, 512)[None], position, 18, **style)
    assert is_redacted(redact_image(image), text_mask)


@pytest.mark.parametrize("is_flipped", [False, True])
@pytest.mark.parametrize("angle", [30, 45, 67, 90, 113, 150, 180, 200, 225, 270, 290, 335])
def test_rotated_and_flipped_names_are_covered(angle, is_flipped):
    alpha_mask = render_name(NAME, 224, TextOrientation(angle, is_flipped))
    prepared = redact_image(burn_text(make_phantom(0, 224)[None], alpha_mask))
    assert is_redacted(prepared, alpha_mask[0] > 0)


@given(angle=st.floats(0, 360), font_size=st.integers(10, 28), is_flipped=st.booleans(), is_inverted=st.booleans())
def test_names_are_covered_at_any_angle_and_size(angle, font_size, is_flipped, is_inverted):
    image, text_mask = draw_text(make_phantom(0, 512)[None], (256, 256), font_size, angle=angle)
    if is_flipped:
        image, text_mask = image[..., ::-1], text_mask[..., ::-1]
    assert is_redacted(redact_image(~image if is_inverted else image), text_mask)


@pytest.mark.parametrize("angle", [0, 30, 45, 67])
def test_different_names_share_a_few_small_redactions(angle):
    background = np.full((1, 224, 224), 90, np.uint8)
    names = generate_fixed_length_names(40, np.random.default_rng(0))
    images = [burn_text(background, render_name(name, 224, TextOrientation(angle))) for name in names]
    results = [redact_image(image) for image in images]
    assert len({prepared.pixels.tobytes() for prepared in results}) <= 10
    assert max(prepared.redacted_fraction for prepared in results) < 0.2


def test_a_rotated_name_is_guessed_unless_redacted():
    orientation = TextOrientation(45, is_flipped=True)
    names = generate_fixed_length_names(60, np.random.default_rng(0))
    alpha_masks = [render_name(name, 224, orientation) for name in names]
    guessed_counts = {False: 0, True: 0}
    for redact_text, true_index in itertools.product(guessed_counts, range(4)):
        image = burn_text(make_phantom(true_index, 224)[None], alpha_masks[true_index])
        pixels = prepare_image(image, size=None, redact_text=redact_text).pixels
        costs = compute_candidate_costs(pixels, alpha_masks, block_size=2, zones=1)  # invariant to the tile shuffle
        guessed_counts[redact_text] += costs.argmin() == true_index
    assert guessed_counts[False] >= 3
    assert guessed_counts[True] <= 1


def test_the_audit_reports_a_detector_that_misses_rotated_text(tmp_path, key, monkeypatch):
    run_export(SAMPLES / "chest/val", tmp_path / "export", key, "--size", 224)

    def redact_horizontal_names_only(pyramid):
        size = pyramid[0].shape[-1]
        return TextDetection((Box(top=size // 8, left=0, bottom=size // 8 + 20, right=size),))

    monkeypatch.setattr("monai_ppe.owner.images.text.find_text", redact_horizontal_names_only)
    assert guess_names(AuditSample(tmp_path / "export", key)).found > 1


@given(angle_index=st.integers(0, 47), height=st.integers(1, 40), width=st.integers(1, 90))
def test_a_rasterized_rectangle_covers_its_pixels_with_little_excess(angle_index, height, width):
    rectangle = RotatedRectangle(7.5 * angle_index, Box(5, -20, 5 + height, width - 20))
    mask = create_box_mask([box.translate(100, 100) for box in rectangle.rasterize()], (200, 200))
    rows, columns = np.indices(mask.shape).reshape(2, -1)
    is_inside = rectangle.contains(np.stack([columns, rows], axis=1) - 99.5)
    assert mask.ravel()[is_inside].all()
    assert mask.sum() <= (height + 5) * (width + 5)


def test_a_view_at_90_degrees_is_an_exact_rotation():
    image = make_noise_image(0, (2, 24, 40), 60)
    view = create_view(image, 90)
    assert np.array_equal(view.crop(Box(0, 0, 5, 3))[1:-1, 1:-1], np.rot90(image.transpose(1, 2, 0)))


@pytest.mark.parametrize("angle", [40, 115])
def test_a_rotated_block_of_lines_is_covered(angle):
    image, text_mask = draw_text(
        make_phantom(0, 512)[None], (200, 300), 14, text=f"{NAME}\nID 0012345\n1970-01-01 F", angle=angle
    )
    assert is_redacted(redact_image(image), text_mask)


def test_text_in_a_12_bit_image_is_covered():
    image, text_mask = draw_text(make_phantom(0, 512)[None], (20, 200), 16)
    assert is_redacted(redact_image(image * np.uint16(16)), text_mask)


def test_colored_text_on_gray_of_equal_luminance_is_covered():
    image, text_mask = draw_text(np.full((1, 100, 200), 76), (20, 40), 14, color=(255, 0, 0))
    assert is_redacted(redact_image(image), text_mask)


@pytest.mark.parametrize(("font_size", "text"), [(12, f"{NAME}\nID 0012345\n1970-01-01 F"), (110, NAME)])
def test_small_and_large_text_in_a_large_image_is_covered(font_size, text):
    image, text_mask = draw_text(make_phantom(0, 1300)[None], (130, 370), font_size, text=text)
    assert is_redacted(redact_image(image), text_mask)


def test_no_text_pixel_affects_the_resized_image():
    background = make_phantom(0, 1001)[None]
    named = prepare_image(draw_text(background, (700, 950), 20)[0], size=224, redact_text=True)
    assert np.array_equal(named.pixels, letterbox_image(background, 224) * ~create_box_mask(named.boxes, (224, 224)))


@given(
    shape=st.tuples(st.integers(20, 700), st.integers(20, 700)),
    corner=st.tuples(st.floats(0, 0.9), st.floats(0, 0.9)),
    size=st.sampled_from([16, 20]),
)
def test_a_fitted_box_covers_every_pixel_that_its_content_affects(shape, corner, size):
    top, left = (int(fraction * length) for fraction, length in zip(corner, shape))
    box = Box(top, left, top + shape[0] // 10, left + shape[1] // 10)
    marked = create_box_mask([box], shape)[None] * np.uint16(60000)
    assert not letterbox_image(marked, size)[0][
        ~create_box_mask([letterbox_box(box, *shape, size)], (size, size))
    ].any()


def make_image_with_tubes():
    image = make_phantom(1, 512).copy()
    rows = np.arange(40, 420)
    for shift in (0, 7, 120):
        cv2.polylines(image, [np.int32([200 + shift + 40 * np.sin(rows / 70), rows]).T], False, 240, 2, cv2.LINE_AA)
    cv2.circle(image, (130, 250), 5, 220, -1)
    return image[None]


@pytest.mark.parametrize(
    "make_image",
    [
        make_image_with_tubes,
        lambda: make_phantom(3)[None],
        lambda: make_noise_image(0, (224, 224), 60)[None],
        lambda: make_smooth_image(0, size=224, channels=3),
        lambda: np.uint8(skimage_data.shepp_logan_phantom() * 255)[None],
        lambda: skimage_data.microaneurysms()[None],
        lambda: skimage_data.moon()[None],
    ],
    ids=["tubes", "chest", "noise", "color", "head", "retina", "craters"],
)
def test_images_without_text_are_unchanged(make_image):
    image = make_image()
    prepared = redact_image(image)
    assert np.array_equal(prepared.pixels, image)
    assert prepared.exclusion_reason is None


@given(shape=st.tuples(st.sampled_from([1, 3]), st.integers(1, 70), st.integers(1, 1300)), is_transposed=st.booleans())
def test_any_shape_is_prepared(shape, is_transposed):
    image = make_noise_image(0, shape, 80)
    prepared = prepare_image(image.transpose(0, 2, 1) if is_transposed else image, size=32, redact_text=True)
    assert prepared.pixels.shape == (shape[0], 32, 32)
    assert 0 <= prepared.review_priority <= 1


def prepare_single_frame(path, redact_text=True):
    (prepared,) = prepare_file(path.read_bytes(), size=224, redact_text=redact_text)
    return prepared


def test_a_constant_image_is_excluded(tmp_path):
    outside_its_window = write_dicom(tmp_path / "a", make_phantom(0), WindowCenter=1000, WindowWidth=10)
    assert prepare_single_frame(outside_its_window).exclusion_reason is ExclusionReason.CONSTANT
    assert (
        redact_image(np.ones((3, 60, 60), np.uint8) * np.uint8([[[9]], [[90]], [[200]]])).exclusion_reason
        is ExclusionReason.CONSTANT
    )


def test_a_page_of_text_is_excluded(tmp_path):
    page, _ = draw_text(np.zeros((1, 256, 256)), (10, 10), 14, text="\n".join([f"Dose report {NAME}"] * 6))
    prepared = prepare_single_frame(write_dicom(tmp_path / "a", page[0]))
    assert prepared.exclusion_reason is ExclusionReason.CONTENT_LOST
    assert prepared.review_priority == 1


def test_declared_text_must_be_found(tmp_path):
    unnamed = write_dicom(tmp_path / "a", make_phantom(0), BurnedInAnnotation="YES")
    named = write_dicom(tmp_path / "b", draw_text(make_phantom(0)[None], (5, 5), 12)[0][0], BurnedInAnnotation="YES")
    assert prepare_single_frame(unnamed).exclusion_reason is ExclusionReason.TEXT_NOT_FOUND
    assert prepare_single_frame(unnamed, redact_text=False).exclusion_reason is None
    assert prepare_single_frame(named).exclusion_reason is None


def test_review_priority_increases_with_redacted_content():
    background = make_phantom(0, 512)[None]
    images = [
        background,
        draw_text(background, (130, 260), 20)[0],
        draw_text(background, (130, 260), 20, text=f"{NAME}\n{NAME}\n{NAME}")[0],
    ]
    first, second, third = (redact_image(image).review_priority for image in images)
    assert first < second < third < 1


@pytest.fixture
def training_tools(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/text_finder")


@pytest.mark.parametrize("plane_count", [1, 2])
@pytest.mark.parametrize("load_network", [network.load_proposal_network, network.load_refinement_network])
def test_copied_repeats_equal_computed_outputs(load_network, plane_count):
    rng = np.random.default_rng(0)
    crop = np.zeros((66, 258, plane_count), np.float32)
    crop[40:] = 200
    crop[rng.integers(66, size=8), rng.integers(258, size=8), rng.integers(plane_count, size=8)] = 255
    features, is_repeat = crop, convolution._find_repeats(crop)
    for layer in load_network(plane_count).layers:
        is_repeat = convolution._propagate_repeats(is_repeat, layer)
        expected = convolution._convolve(features, layer, np.zeros_like(is_repeat))
        features = convolution._convolve(features, layer, is_repeat)
        assert is_repeat[1:-1].any() and np.array_equal(features, expected)


def compute_outputs(inference_network, image):
    view = create_view(image)
    return inference_network.compute_outputs(view.crop(view.bounds)).transpose(2, 0, 1)


@pytest.mark.usefixtures("training_tools")
@pytest.mark.parametrize("name", ["proposal", "refinement"])
@pytest.mark.parametrize("plane_count", [1, 2])
def test_inference_matches_the_torch_network(tmp_path, monkeypatch, name, plane_count):
    import model

    torch.manual_seed(0)
    torch_network = getattr(model, f"create_{name}_network")()
    image = make_noise_image(0, (plane_count, 40, 72), 60)
    batch = torch.tensor(image).float().expand(1, 2, -1, -1)
    torch_network(batch)  # updates the batch norm statistics that are folded in
    np.savez(tmp_path / "weights.npz", **torch_network.export_arrays())
    monkeypatch.setattr(network, "WEIGHTS_PATH", tmp_path / "weights.npz")
    actual = compute_outputs(getattr(network, f"load_{name}_network").__wrapped__(plane_count), image)
    expected = torch_network(batch)[0].detach().numpy()
    assert np.ptp(expected) > 1e-3
    assert np.allclose(actual, expected, atol=1e-5)


@pytest.mark.usefixtures("training_tools")
@pytest.mark.parametrize("name", ["proposal", "refinement"])
def test_fine_tuning_starts_from_the_shipped_function(name):
    import model

    image, _ = draw_text(make_phantom(0, 224)[None], (20, 60), 14)
    batch = torch.tensor(image).float().expand(1, 2, -1, -1)
    torch_network = getattr(model, f"create_{name}_network")()
    with np.load(network.WEIGHTS_PATH) as arrays:
        torch_network.import_arrays(arrays, batch)
    expected = compute_outputs(getattr(network, f"load_{name}_network")(1), image)
    assert np.allclose(torch_network(batch)[0].detach().numpy(), expected, atol=0.1)


@pytest.mark.usefixtures("training_tools")
@pytest.mark.parametrize("name", ["proposal", "refinement"])
def test_training_samples_contain_text_and_give_a_loss(name):
    import matplotlib
    import train

    font_path = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    dataset = train.SyntheticDataset([font_path], Path(skimage_data.__file__).parent, name == "proposal", seed=0)
    planes, labels = next(iter(train.DataLoader(dataset, batch_size=48)))
    assert 0.02 < (labels >= train.TEXT).float().mean() < 0.2
    batch = train.augment_batch(planes, labels, dataset.any_angle)
    losses = getattr(train, f"compute_{name}_losses")(getattr(train, f"create_{name}_network")(), *batch)
    assert losses.shape == (48,)
    assert losses.isfinite().all()


def test_reading_a_header_imports_no_slow_module(tmp_path):
    program = (
        "import sys, pathlib; from monai_ppe.owner.images import preprocessing, readers;"
        f"readers.read_header(pathlib.Path({str(write_dicom(tmp_path / 'a', make_phantom(0)))!r}));"
        "sys.exit(any(name in sys.modules for name in ('numba', 'torch', 'onnxruntime')))"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
