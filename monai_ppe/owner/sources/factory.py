"""Select the `ImageSource` implementation for a path or URL."""

from pathlib import Path

from monai_ppe.owner.sources.base import ImageSource
from monai_ppe.owner.sources.dicomweb_url import is_url
from monai_ppe.owner.sources.directory_source import DirectorySource


def open_source(source: Path | str) -> ImageSource:
    if not is_url(source):
        return DirectorySource(Path(source))
    from monai_ppe.owner.sources.dicomweb_source import PacsSource  # slow to import

    return PacsSource(str(source))
