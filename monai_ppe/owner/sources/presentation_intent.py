"""Exclude the raw (FOR PROCESSING) images of a study that also has processed (FOR PRESENTATION) ones."""

from collections.abc import Iterable, Iterator

from monai_ppe.owner.common.file_status import Problem
from monai_ppe.owner.sources.base import ScannedFile

# Each presentation intent has its own SOP class (PS3.4 B.5.1), and the class is in the header cache.
# pydicom knows their names, but only the workers pay for importing it.
_STORAGE = "1.2.840.10008.5.1.4.1.1"
PRESENTATION_CLASSES = {f"{_STORAGE}.{suffix}" for suffix in ("1.1", "1.2", "1.3", "13.1.4", "14.1", "501.2.1")}
PROCESSING_CLASSES = {f"{_STORAGE}.{suffix}" for suffix in ("1.1.1", "1.2.1", "1.3.1", "13.1.5", "14.2", "501.2.2")}

_RAW_IMAGE = Problem.from_skip_reason(
    "a raw FOR PROCESSING image, in a study that has FOR PRESENTATION images",
    "To select raw images, add --where 'PresentationIntentType=FOR PROCESSING'.",
)


def exclude_raw_images(files: Iterable[ScannedFile]) -> Iterator[ScannedFile]:
    """`files`, with the raw images last, since the rest of a study may come in any order."""
    raw_files = []
    processed_study_uids = set()
    for file in files:
        sop_class = file.identity.sop_class if file.identity.study else ""
        if sop_class in PRESENTATION_CLASSES:
            processed_study_uids.add(file.identity.study)
        if sop_class in PROCESSING_CLASSES:
            raw_files.append(file)
        else:
            yield file
    for file in raw_files:
        yield file._replace(problem=_RAW_IMAGE) if file.identity.study in processed_study_uids else file
