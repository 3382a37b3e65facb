"""Write an export's `datalist.json`. `core.manifest` reads it."""

import json
from collections.abc import Iterable
from pathlib import Path

from monai_ppe.core.files import atomic_write
from monai_ppe.core.manifest import DATALIST, IMAGES, SPLITS, DatalistEntry


def write_datalist(directory: Path, splits: dict[str, Iterable[DatalistEntry]]) -> None:
    """Write one entry at a time, so that no list is held in memory."""
    with atomic_write(directory / DATALIST) as file:
        for split_index, split in enumerate(SPLITS):
            file.write(f'{"," if split_index else "{"}\n"{split}": [')
            for entry_index, (image_id, label) in enumerate(splits[split]):
                item = {"image": f"{IMAGES}/{image_id}.png"} | ({} if label is None else {"label": label})
                file.write(f"{',' if entry_index else ''}\n  {json.dumps(item)}")
            file.write("\n]")
        file.write("\n}\n")
