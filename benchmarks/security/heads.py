"""The two heads of Debian's invesalius-examples and mricron-data, and deformations of them."""

import tarfile
from dataclasses import dataclass
from pathlib import Path

import click
import nibabel
import numpy as np
import torch
from skimage.measure import label
from torch.nn import functional as F

from benchmarks.common.workspace import Workspace
from monai_ppe.audit.attacks.outline import segment_tissue
from monai_ppe.audit.volume_outline import fill_cavities
from monai_ppe.owner.images.volumes import parse_windows, prepare_volume, read_volume

SIZE = 224
_CRANIUM_SHAPE = (108, 256, 256)
_CRANIUM_SPACING = (0.957, 0.957, 1.5)  # mm
_DEFORMATION_DEVIATION = 4  # mm
_DEFORMATION_GRID_SPACING = 30  # mm
_REGISTRATION_SIZE = 40
_REGISTRATION_STEPS = 150


@dataclass(frozen=True)
class Head:
    name: str
    slices: np.ndarray  # uint8 DCHW, as `export` prepares them
    slice_spacing: float  # mm
    pixel_spacing: float  # mm


def find_head_files(workspace: Workspace) -> dict[str, Path]:
    """Return the NIfTI file of each head. The CT is converted from InVesalius's format."""
    ct_path = workspace.directory / "cranium.nii"
    if not ct_path.exists():
        with tarfile.open(_find_file(workspace, "Cranium.inv3")) as archive:
            (member,) = (member for member in archive if member.name.endswith("matrix.dat"))
            voxels = np.frombuffer(archive.extractfile(member).read(), "<i2").reshape(_CRANIUM_SHAPE)
        affine = np.diag([*_CRANIUM_SPACING, 1]) * [-1, 1, 1, 1]
        nibabel.save(nibabel.Nifti1Image(voxels.T, affine), ct_path)
    return {"CT": ct_path, "MR": _find_file(workspace, "ch2.nii.gz")}


def _find_file(workspace: Workspace, name: str) -> Path:
    path = next(workspace.data_directory.rglob(name), None)
    if path is None:
        raise click.ClickException(f"{workspace.data_directory} has no {name}; see the module's docstring.")
    return path


def read_head(name: str, path: Path, windows: tuple[str, ...]) -> Head:
    volume = read_volume([path])
    slices = prepare_volume(volume, size=SIZE, redact_text=False, windows=parse_windows(windows)).pixels
    return Head(name, slices, volume.spacing[0], volume.spacing[1] * max(volume.voxels.shape[1:]) / SIZE)


def segment_head(slices: np.ndarray) -> np.ndarray:
    """Return the DHW mask of the head without its cavities, and without the scanner's headrest."""
    labels = label(fill_cavities(segment_tissue(slices)), connectivity=1)
    return labels == 1 + np.bincount(labels.ravel())[1:].argmax()


def deform_head(head: Head, seed: int, slice_step: int) -> np.ndarray:
    """Return every `slice_step`th slice of a smooth random deformation of the head, as DCHW. The pose is unchanged."""
    generator = torch.Generator().manual_seed(seed)
    extents = torch.tensor(
        [SIZE * head.pixel_spacing, SIZE * head.pixel_spacing, len(head.slices) * head.slice_spacing]
    )
    grid_shape = (extents.flip(0) / _DEFORMATION_GRID_SPACING + 1).round().int().tolist()
    offsets = _DEFORMATION_DEVIATION * torch.randn(1, 3, *grid_shape, generator=generator)
    shape = (len(head.slices) // slice_step, SIZE, SIZE)
    coarse_offsets = F.avg_pool3d(F.interpolate(offsets, scale_factor=4, mode="trilinear"), 3, stride=1)
    displacements = F.interpolate(coarse_offsets, shape, mode="trilinear").movedim(1, -1) * 2 / extents.float()
    grid = F.affine_grid(torch.eye(3, 4)[None], [1, 1, *shape], align_corners=False) + displacements
    return _resample_volume(head.slices[:, 0], grid).round().byte().numpy()[:, None]


def register_mask(moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Return `moving`, under the affine map that best fits `fixed`. An attacker could not register this well."""
    small_moving, small_fixed = (
        F.adaptive_avg_pool3d(torch.from_numpy(mask).float()[None, None], _REGISTRATION_SIZE)
        for mask in (moving, fixed)
    )
    matrix = torch.eye(3, 4)[None].requires_grad_()
    optimizer = torch.optim.Adam([matrix], 0.01)
    for _ in range(_REGISTRATION_STEPS):
        optimizer.zero_grad()
        grid = F.affine_grid(matrix, list(small_fixed.shape), align_corners=False)
        F.mse_loss(_resample_volume(small_moving[0, 0], grid), small_fixed[0, 0]).backward()
        optimizer.step()
    grid = F.affine_grid(matrix.detach(), [1, 1, *fixed.shape], align_corners=False)
    return _resample_volume(moving, grid).numpy() > 0.5


def _resample_volume(volume: np.ndarray | torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
    values = torch.as_tensor(volume).float()[None, None]
    return F.grid_sample(values, grid, padding_mode="border", align_corners=False)[0, 0]
