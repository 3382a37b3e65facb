import numpy as np

from monai_ppe.owner.images.letterbox import letterbox_image


def test_letterbox_preserves_aspect_ratio_without_aliasing():
    stripes = np.tile(np.array([0, 255], np.uint8), (1, 150, 150))
    letterboxed = letterbox_image(stripes, 32)[0]
    assert not letterboxed[:8].any() and not letterboxed[24:].any()
    assert np.abs(letterboxed[8:24] - 127.5).max() < 15
