"""Print the CPU time of `link` for volumes of one patient: `python -m benchmarks.speed.link_scaling`."""

import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np

from monai_ppe import generate_key
from monai_ppe.core.manifest import Export
from monai_ppe.owner.export import ExportOptions, run_export
from monai_ppe.owner.results.link import link_predictions

SLICE_COUNTS = (500, 5000)
REPEAT_COUNT = 3


def time_link(directory: Path, slice_count: int) -> float:
    key_file, predictions = directory / "key", directory / "predictions.csv"
    generate_key(key_file)
    voxels = np.random.default_rng(0).integers(0, 256, (16, 16, slice_count), np.uint8)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), directory / "volume.nii")
    paths = {"source": directory / "volume.nii", "output_directory": directory / "export", "key_file": key_file}
    run_export(ExportOptions(**paths, slices="all", size=16, public_data=True))
    rows = [f"{image_id},0,0.8,0.2\n" for image_id in Export(directory / "export").ids]
    predictions.write_text("id,prediction,probability_0,probability_1\n" + "".join(rows))

    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        link_predictions(predictions, key_file, directory / "results.csv")
        durations.append(time.process_time() - start)
    return min(durations)


if __name__ == "__main__":
    for slice_count in SLICE_COUNTS:
        with tempfile.TemporaryDirectory() as name:
            print(f"{slice_count:,} slices: {time_link(Path(name), slice_count):.3f} s")
