import numpy as np
from helpers import make_smooth_image, run_export, save_image

from monai_ppe.workflows.demo.attacks import attack_common_image


def test_every_cipher_is_attacked_on_the_same_source_image(tmp_path, key):
    """The second export has only 10 of the 24 images, which is more than an audit attacks."""
    images = [make_smooth_image(seed, size=32)[0] for seed in range(24)]
    for index, image in enumerate(images):
        save_image(tmp_path / f"source/{index}.png", image)
    run_export(tmp_path / "source", tmp_path / "tiles", key, "--public-data")
    for index in range(14):
        (tmp_path / f"source/{index}.png").unlink()
    run_export(tmp_path / "source", tmp_path / "etc-gray", key, "--public-data", "--scheme", "etc-gray")

    first, second = attack_common_image([tmp_path / "tiles", tmp_path / "etc-gray"], key)
    assert np.array_equal(first.plaintext, second.plaintext)
    assert any(np.array_equal(first.plaintext[0], image) for image in images[14:])
    assert not np.array_equal(first.ciphertext, second.ciphertext)
