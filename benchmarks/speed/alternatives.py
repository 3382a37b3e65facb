"""Conventional alternatives to this package's commands. Each runs as a process, so that its startup is timed too.

They neither redact text nor encrypt.
"""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

main = click.Group(help=__doc__)
source_argument = click.argument("source", type=click.Path(exists=True, path_type=Path))
output_argument = click.argument("output_path", metavar="OUT", type=click.Path(path_type=Path))


def build_stock_transforms() -> list[object]:
    from monai.transforms import LoadImage, Resize, ScaleIntensity

    return [LoadImage(ensure_channel_first=True), ScaleIntensity(), Resize((224, 224))]


def run_stock_export(source: Path, output_path: Path) -> None:
    from monai.data import DataLoader, Dataset
    from monai.transforms import Compose, SaveImage

    save = SaveImage(
        output_path,
        output_ext=".png",
        output_dtype="uint8",
        scale=255,
        resample=False,
        separate_folder=False,
        print_log=False,
    )
    dataset = Dataset(sorted(source.iterdir()), Compose([*build_stock_transforms(), save]))
    for _ in DataLoader(dataset, num_workers=os.process_cpu_count(), multiprocessing_context="fork"):
        pass


@main.command("export")
@source_argument
@output_argument
def export_images(source: Path, output_path: Path) -> None:
    """Stock MONAI loads, scales, resizes and saves, on every core."""
    run_stock_export(source, output_path)


@main.command()
@click.argument("url")
@output_argument
def download_and_export(url: str, output_path: Path) -> None:
    """dicomweb-client downloads every instance with four threads, and stock MONAI exports them."""
    from dicomweb_client import DICOMwebClient
    from pydicom import Dataset

    downloads = output_path / "downloads"
    downloads.mkdir(parents=True)

    def download_instance(search_result: dict[str, object]) -> None:
        tags = Dataset.from_json(search_result)
        uids = (tags.StudyInstanceUID, tags.SeriesInstanceUID, tags.SOPInstanceUID)
        DICOMwebClient(url).retrieve_instance(*uids).save_as(downloads / f"{tags.SOPInstanceUID}.dcm")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(download_instance, DICOMwebClient(url).search_for_instances()))
    run_stock_export(downloads, output_path / "images")


@main.command("predict")
@source_argument
@click.argument("model", type=click.Path(exists=True, path_type=Path))
def predict_images(source: Path, model: Path) -> None:
    """Stock MONAI feeds plain images to the same network."""
    run_stock_predict(source, model)


def run_stock_predict(source: Path, model: Path) -> None:
    import torch
    from monai.data import DataLoader, Dataset
    from monai.transforms import Compose

    from monai_ppe import load_model

    network = load_model(model)
    dataset = Dataset(sorted(source.iterdir()), Compose(build_stock_transforms()))
    loader = DataLoader(dataset, batch_size=8, num_workers=os.process_cpu_count(), multiprocessing_context="fork")
    with torch.inference_mode():
        for batch in loader:
            print(network(255 * batch.as_tensor()).softmax(1).tolist())


@main.command("link")
@source_argument
@click.argument("files", type=click.Path(exists=True, path_type=Path))
@output_argument
def link_predictions(source: Path, files: Path, output_path: Path) -> None:
    """pandas joins predictions to files, and scikit-learn gives the test AUC with an interval. It draws no plots."""
    import numpy as np
    import pandas as pd
    from sklearn.metrics import roc_auc_score

    joined = pd.read_csv(files, dtype=str).merge(pd.read_csv(source), on="id")
    if output_path.suffix == ".xlsx":
        joined.to_excel(output_path)
    else:
        joined.to_csv(output_path)
    test_rows = joined[joined["split"] == "test"]
    truth = (test_rows["label"] == "normal").to_numpy()
    scores = test_rows["probability_1"].to_numpy()
    resamples = np.random.default_rng(0).integers(len(test_rows), size=(1000, len(test_rows)))
    print(np.percentile([roc_auc_score(truth[resample], scores[resample]) for resample in resamples], [2.5, 97.5]))


@main.command()
@source_argument
def count_headers(source: Path) -> None:
    """pydicom reads each header in a loop, and counts the modalities."""
    from pydicom import dcmread

    print(Counter(dcmread(path, stop_before_pixels=True).Modality for path in source.iterdir()))


if __name__ == "__main__":
    main()
