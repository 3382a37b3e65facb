"""Time `export --scheme features`. Run as a module, this is the alternative: stock MONAI with timm."""

import os
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.common.workspace import Workspace
from benchmarks.speed.alternatives import build_stock_transforms, output_argument, source_argument
from benchmarks.speed.commands import CommandTimer
from benchmarks.speed.inputs import Timing, create_dicom_files


def time_feature_export(workspace: Workspace) -> Iterator[Timing]:
    timer = CommandTimer(workspace, repeat_count=1)
    dicom_source = create_dicom_files(workspace, 160)
    inputs = {
        "600 PNG files of 224 px": (workspace.create_subset("covid-cxr", {"train": 240, "val": 30, "test": 30}), ()),
        "160 DICOM files of 2,500 px": (dicom_source, ("--labels", dicom_source.with_name("labels.csv"))),
    }
    for name, (source, options) in inputs.items():
        our_time = timer.time_export(source, "--scheme", "features", *options)
        alternative_time = timer.time_module(__name__, source, timer.scratch / "features.npy")
        yield Timing(f"`export --scheme features`, {name}, s", "Stock MONAI with timm", our_time, alternative_time)


@click.command()
@source_argument
@output_argument
def encode_images(source: Path, output_path: Path) -> None:
    """Save the pooled features and histograms of the images in SOURCE, without redaction, projection or checks."""
    import numpy as np
    import timm
    import torch
    from monai.data import DataLoader, Dataset
    from monai.transforms import Compose

    from monai_ppe.owner.features.encoder import DEFAULT_ENCODER
    from monai_ppe.owner.features.histograms import compute_histograms

    model = timm.create_model(DEFAULT_ENCODER, pretrained=True, num_classes=0).eval()
    mean, deviation = (torch.tensor(model.pretrained_cfg[name]).view(1, 3, 1, 1) for name in ("mean", "std"))
    files = sorted(path for path in source.rglob("*") if path.is_file())
    dataset = Dataset(files, Compose(build_stock_transforms()))
    loader = DataLoader(dataset, batch_size=8, num_workers=os.process_cpu_count(), multiprocessing_context="fork")
    rows = []
    with torch.inference_mode():
        for batch in loader:
            images = batch.as_tensor()
            output, stages = model.forward_intermediates((images - mean) / deviation, extra_blocks=True)
            statistics = [statistic for stage in stages[2:] for statistic in torch.std_mean(stage, (2, 3))]
            rows.append(torch.cat([output.mean((2, 3)), *statistics, compute_histograms(255 * images)], 1))
    np.save(output_path, torch.cat(rows).numpy())


if __name__ == "__main__":
    encode_images()
