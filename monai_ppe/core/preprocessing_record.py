"""The record of how a transform's plaintext differs from an export's, which `classify` checks."""

from typing import Any

from monai_ppe.core.errors import PPEError

# In a ciphertext's metadata: the steps that `export` does not have, or "" if none is known.
PREPROCESSING_DIFFERENCE_KEY = "ppe_preprocessing_difference"


def check_has_export_preprocessing(image: Any) -> None:
    """Raise `PPEError` if the metadata of the ciphertext `image` records preprocessing that differs from `export`."""
    if difference := getattr(image, "meta", {}).get(PREPROCESSING_DIFFERENCE_KEY):
        raise PPEError(
            f"image was preprocessed with {difference}, unlike the export that the model was trained on; use "
            "LoadEncrypted(key_file, like=model). For a model trained with this pipeline, pass image.as_tensor()."
        )
