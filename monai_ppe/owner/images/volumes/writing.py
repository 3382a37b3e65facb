"""Write a prepared volume as NIfTI."""

import gzip

import numpy as np

# The columns, rows and slices of the radiological view run toward the patient's left, the back and the head.
_AFFINE = np.diag([-1.0, -1.0, 1.0, 1.0])
_RGB_DTYPE = np.dtype([("R", "u1"), ("G", "u1"), ("B", "u1")])


def encode_nifti(volume: np.ndarray) -> bytes:
    """Return a `.nii.gz` file of uint8 (C, H, W, D), as axial slices with a spacing of 1. Three channels are RGB."""
    import nibabel

    voxels = np.ascontiguousarray(volume.transpose(3, 1, 2, 0))
    if len(volume) == 3:
        voxels = voxels.view(_RGB_DTYPE)
    image = nibabel.Nifti1Image(voxels[..., 0].T, _AFFINE)
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
