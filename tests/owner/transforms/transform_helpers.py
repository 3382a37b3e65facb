import numpy as np
import pytest
from helpers import make_smooth_image

import monai_ppe as ppe
from monai_ppe.audit.attacks.name_guessing import TextOrientation, burn_text, render_name


def capture_error_message(call, *arguments):
    """Run `call`, and return the message of the PPEError that MONAI's errors wrap."""
    with pytest.raises((RuntimeError, ppe.PPEError)) as caught:
        call(*arguments)
    error = caught.value
    while not isinstance(error, ppe.PPEError):
        assert error.__cause__, f"The cause is not a PPEError: {error!r}"
        error = error.__cause__
    return str(error)


def make_upright_image(height=32, width=40, channels=1, seed=0):
    """A CHW image with no symmetry. The text detector skips it, since it is under 48 px."""
    return np.ascontiguousarray(make_smooth_image(seed, max(height, width), channels)[:, :height, :width])


def make_named_image(height=128, width=160):
    """Return a CHW image with a burned-in name, and the name's mask."""
    alpha_mask = render_name("MARLOWE ADA", width, TextOrientation())[:, :height]
    background = make_smooth_image(1, width, grain=16)[:, :height] // 2
    return burn_text(background, alpha_mask), alpha_mask > 0


def to_stored_layout(image):
    return image[0] if len(image) == 1 else np.ascontiguousarray(image.transpose(1, 2, 0))


def decrypt(key, ciphertext, **settings):
    return np.asarray(ppe.PerceptualDecrypt(key, **settings)(ciphertext))
