"""Checks that apply to every bundle."""

import torch
from helpers import read_csv, read_json, run_cli
from monai.bundle import load, run_workflow, verify_net_in_out

from monai_ppe import load_model
from monai_ppe.server.data.exports import Exports


def check_published_bundle(bundle, export, run_directory, directory):
    """Publish a run's model in `directory`, and use it through MONAI's functions, from another working directory."""
    root = directory / "published"
    run_cli("bundle", f"{bundle}_classification", root, "--model", run_directory / "model.pt")
    expected = load_model(run_directory / "model.pt")
    images = next(Exports(export).dataset("test").iter_pixel_batches())
    for workflow_type in ("train", "inference"):
        network = load("published", bundle_dir=directory, workflow_type=workflow_type, device="cpu")
        assert torch.equal(network(images), expected(images))

    metadata_path = root / "configs/metadata.json"
    data_format = read_json(metadata_path)["network_data_format"]
    assert data_format["inputs"]["image"]["spatial_shape"] == list(images.shape[2:])
    assert list(data_format["outputs"]["pred"]["channel_def"].values()) == expected.spec.classes
    config_file = str(root / "configs/inference.json")
    verify_net_in_out("network_def", str(metadata_path), config_file, bundle_root=str(root))
    run_workflow(config_file=config_file, dataset_dir=str(export), output_dir=str(directory / "inference"))
    assert len(read_csv(directory / "inference/predictions.csv")) == len(images)
