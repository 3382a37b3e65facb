"""Peak memory for large volumes: python -m benchmarks.speed.volume_memory NETWORK"""

import resource

import click
import torch

from monai_ppe.core.cipher_spec import ALL_SLICES, CipherSpec, KeyScope
from monai_ppe.owner.features.encoder import DEFAULT_ENCODER
from monai_ppe.server.data.dataset import ImageDataset
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.training.prepare_batch import get_feature_extractor

_NETWORK_SETTINGS = {"zonenet2": {}, "timm": {"model_name": DEFAULT_ENCODER}}


@click.command(help=__doc__)
@click.argument("network", type=click.Choice(_NETWORK_SETTINGS))
@click.option("--size", default=512, show_default=True)
@click.option("--depth", default=500, show_default=True)
@click.option("--zones", default=8, show_default=True)
@click.option("--batch-size", default=4, show_default=True)
def main(network: str, size: int, depth: int, zones: int, batch_size: int) -> None:
    cipher = CipherSpec(
        scheme="tiles",
        block_size=2,
        zones=zones,
        key_scope=KeyScope.IMAGE,
        size=size,
        channels=1,
        preprocessing_version=1,
        depth=ALL_SLICES,
    )
    model = Classifier(network, DataSpec(cipher=cipher), **_NETWORK_SETTINGS[network])
    print_peak_memory("Building the network")
    volume = torch.randint(256, (depth, 1, size, size), dtype=torch.uint8).movedim(0, -1)
    model.classify(volume)
    print_peak_memory("Classifying one volume")

    dataset = ImageDataset([volume], torch.eye(1, 2), ["0"], model.spec, feature_extractor=get_feature_extractor(model))
    features = dataset.get_batch([0] * batch_size)["image"]
    model.train().forward_head(features).sum().backward()
    print_peak_memory(f"A training step on {batch_size} volumes")


def print_peak_memory(stage: str) -> None:
    print(f"{stage}: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    main()
