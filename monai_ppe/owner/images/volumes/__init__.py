"""Read a CT, MR or PET series, an enhanced file or a NIfTI file as one volume, and preprocess it as one sample."""

from monai_ppe.owner.images.volumes.depth import check_depth
from monai_ppe.owner.images.volumes.intensity import WindowRequiredError
from monai_ppe.owner.images.volumes.preparation import PreparedVolume, prepare_volume, prepare_volume_for_spec
from monai_ppe.owner.images.volumes.reading import read_volume
from monai_ppe.owner.images.volumes.settings import VolumeSettings
from monai_ppe.owner.images.volumes.slice_images import SliceWindows, prepare_frames
from monai_ppe.owner.images.volumes.volume import SliceSource, Volume, VolumeFile
from monai_ppe.owner.images.volumes.windows import Window, count_channels, parse_windows

__all__ = [
    "PreparedVolume",
    "SliceSource",
    "SliceWindows",
    "Volume",
    "VolumeFile",
    "VolumeSettings",
    "Window",
    "WindowRequiredError",
    "check_depth",
    "count_channels",
    "parse_windows",
    "prepare_frames",
    "prepare_volume",
    "prepare_volume_for_spec",
    "read_volume",
]
