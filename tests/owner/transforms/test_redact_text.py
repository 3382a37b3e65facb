import numpy as np
import pytest
import torch
from helpers import save_image, write_dicom
from monai import transforms as mt
from monai.transforms import Compose
from transform_helpers import capture_error_message, decrypt, make_named_image, make_upright_image

import monai_ppe as ppe
from benchmarks.redaction import name_guessing
from monai_ppe.audit.attacks.name_guessing import TextOrientation, generate_fixed_length_names, render_name

pytestmark = pytest.mark.filterwarnings("ignore:PydicomReader", "ignore:Send this")

IMAGE, TEXT_MASK = make_named_image()


def test_redaction_keeps_the_layout_and_leaves_its_input_unchanged(tmp_path):
    image = mt.LoadImage()(save_image(tmp_path / "a.png", IMAGE[0]))
    redacted = ppe.RedactText()(image)
    assert (redacted.shape, redacted.dtype) == (image.shape, torch.float32)
    assert not redacted.numpy().T[TEXT_MASK[0]].any()
    assert np.mean(IMAGE[0] == redacted.numpy().T) > 0.8
    assert np.array_equal(image.numpy().T, IMAGE[0]) and not [name for name in image.meta if "ppe" in name]


@pytest.mark.parametrize("is_text_in_window", [True, False])
def test_text_is_found_in_the_window_or_in_the_full_range(key, tmp_path, is_text_in_window):
    stored = IMAGE[0].astype(np.uint16) + 1000
    if is_text_in_window:
        stored[-24:] = np.linspace(1000, 60000, stored.shape[1])  # the full range shows the text at 1 gray level
    window = {"WindowCenter": 1128 if is_text_in_window else 900, "WindowWidth": 256}
    path = write_dicom(tmp_path / "a.dcm", stored, **window)
    for steps in ([], [ppe.RedactText()]):
        ciphertext = Compose([mt.LoadImage(), *steps, ppe.PerceptualEncrypt(key)])(path)
        assert np.ptp(decrypt(key, ciphertext)[TEXT_MASK]) == 0


def test_text_is_redacted_before_input_range_hides_it(key):
    ciphertext = ppe.PerceptualEncrypt(key, input_range=(0, 70))(IMAGE)
    assert not decrypt(key, ciphertext)[TEXT_MASK].any()


def test_declared_text_that_is_not_found_is_rejected(key, tmp_path):
    path = write_dicom(tmp_path / "a.dcm", make_upright_image()[0], BurnedInAnnotation="YES")
    for step in (ppe.RedactText(), ppe.PerceptualEncrypt(key)):
        assert "BurnedInAnnotation" in capture_error_message(Compose([mt.LoadImage(), step]), path)


def test_redact_text_turns_redaction_on_under_a_shared_key(key, tmp_path):
    path = save_image(tmp_path / "a.png", make_named_image(160, 160)[0][0])
    text_mask = make_named_image(160, 160)[1]
    for redact_text in (False, True):
        settings = {"scheme": "etc-gray", "size": 160, "redact_text": redact_text}
        in_memory = Compose([mt.LoadImaged("image"), ppe.PerceptualEncryptd("image", key, **settings)])
        for transform in (ppe.LoadEncryptedd("image", key, **settings), in_memory):
            plaintext = decrypt(key, transform({"image": path})["image"], scheme="etc-gray")
            assert plaintext[text_mask].any() != redact_text
    resize_first = Compose([mt.Resize((64, 64)), ppe.PerceptualEncrypt(key, "etc-gray", redact_text=True)])
    assert "put RedactText" in capture_error_message(resize_first, IMAGE)
    with pytest.raises(ppe.PPEError, match="contradict"):
        ppe.LoadEncrypted(key, keep_text=True, redact_text=True)


def test_names_are_guessed_through_a_pipeline_unless_redacted(key):
    names = generate_fixed_length_names(20, np.random.default_rng(0))
    alpha_masks = [render_name(name, name_guessing.SIZE, TextOrientation()) for name in names]
    images = [make_upright_image(224, 224, seed=seed) // 2 for seed in range(4)]
    success_counts = {}
    for redact_text in (False, True):
        experiment = name_guessing.PipelineExperiment(ppe.Cipher(key, zones=7), alpha_masks, redact_text)
        success_counts[redact_text] = sum(name_guessing.run_tile_attack(experiment, images, np.arange(4)))
    assert success_counts[False] == 4 and success_counts[True] <= 1


def test_public_data_turns_redaction_off_unless_redact_text_is_set(key):
    for redact_text in (False, True):
        ciphertext = ppe.PerceptualEncrypt(key, public_data=True, redact_text=redact_text)(IMAGE)
        assert decrypt(key, ciphertext)[TEXT_MASK].any() != redact_text
