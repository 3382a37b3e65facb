"""Self-supervised pretraining of TileNet on plaintext: predict each tile's position, and reconstruct a thumbnail."""

from dataclasses import replace

import torch
from torch import nn
from torch.nn import functional as F
from tqdm import trange

from monai_ppe.core.approved_settings import TILE_SIZE
from monai_ppe.core.cipher_spec import KeyScope
from monai_ppe.core.errors import PPEError
from monai_ppe.server.data.exports import Exports
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.checkpoint import save_model
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.models.networks.tilenet import TileNet
from monai_ppe.server.runtime import autocast
from monai_ppe.server.training.run_directory import RunDirectory
from monai_ppe.server.training.training_config import TrainingConfig

_GRID_SIZE = 8  # cells per axis
_THUMBNAIL_SIZE = 16
_BATCH_SIZE = 32


class _PretextTasks(nn.Module):
    """The sum of the two losses. Both are symmetric, since a set of tiles does not distinguish left from right."""

    def __init__(self, network: TileNet, channels: int, width: int) -> None:
        super().__init__()
        self.network = network
        self.position_head = nn.Linear(width, _GRID_SIZE**2 // 2)
        output_count = channels * _THUMBNAIL_SIZE**2 // 2
        self.reconstruction_head = nn.Sequential(
            nn.BatchNorm1d(network.pooled_feature_count), nn.Linear(network.pooled_feature_count, output_count)
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with autocast(images.device):
            tiles, tile_indices = self.network.extract_tiles(images)
            tile_features, pooled_features = self.network.encode_tiles(tiles)

        tiles_per_axis = images.shape[-1] // self.network.block_size
        row = tile_indices // tiles_per_axis
        edge_distance = torch.minimum(tile_indices % tiles_per_axis, tiles_per_axis - 1 - tile_indices % tiles_per_axis)
        grid_cells = (
            row * _GRID_SIZE // tiles_per_axis * (_GRID_SIZE // 2) + edge_distance * _GRID_SIZE // tiles_per_axis
        )
        position_loss = F.cross_entropy(
            self.position_head(tile_features.float()).flatten(0, 1), grid_cells.repeat(len(images))
        )

        thumbnail = F.adaptive_avg_pool2d(images, _THUMBNAIL_SIZE)
        symmetrized = (thumbnail + thumbnail.flip(-1))[..., : _THUMBNAIL_SIZE // 2].flatten(1)
        standardized = F.batch_norm(symmetrized, None, None, training=True)
        return position_loss + F.mse_loss(self.reconstruction_head(pooled_features), standardized)


def pretrain_tilenet(
    exports: Exports,
    run_directory: RunDirectory,
    device: torch.device,
    split: str,
    steps: int,
    learning_rate: float,
    block_size: int | None,
    width: int,
) -> None:
    """Pretrain a TileNet, and write a `model.pt` for `finetune_from`.

    Args:
        exports: public images, exported with the scheme `plain`. They need no labels.
        run_directory: where to write.
        device: where to train.
        split: `training`, `validation`, `test` or `all`.
        steps: the number of optimizer steps.
        learning_rate: the peak learning rate.
        block_size: the tile size of the exports to fine-tune on. None is the default cipher's.
        width: features for each tile.

    Raises:
        PPEError: the export is encrypted or has volumes, `run_directory` contains an unfinished run, or the weights
            diverge.
    """
    if run_directory.last_path.exists():
        raise PPEError(f"{run_directory.path} contains an unfinished training run; choose another --output_dir.")
    spec = replace(
        DataSpec.from_manifest(exports.exports[0].manifest), classes=["pretrained"], class_tags=[], named_classes=False
    )
    if spec.cipher.scheme != "plain":
        raise PPEError(
            "Pretraining needs the tiles' true positions; export public images with --scheme plain --public-data."
        )
    if spec.cipher.is_volume:
        raise PPEError("Pretraining needs 2-D images, and dataset_dir has volumes; export them with --slice all.")
    dataset = exports.dataset(split, spec, labelled=False)
    cipher = replace(spec.cipher, scheme="tiles", block_size=block_size or TILE_SIZE, key_scope=KeyScope.IMAGE)
    model = Classifier("tilenet", replace(spec, cipher=cipher), width=width)
    tasks = _PretextTasks(model.body, cipher.channels, width).to(device)
    training_config = TrainingConfig(learning_rate, weight_decay=0.01)
    optimizer = training_config.create_optimizer(tasks)
    scheduler = training_config.create_scheduler(optimizer, epochs=1, epoch_length=steps)
    for _ in trange(steps, desc="pretraining", disable=None):
        indices = torch.randint(len(dataset), (_BATCH_SIZE,)).tolist()
        images = dataset.get_batch(indices)["image"].to(device) / 255
        optimizer.zero_grad()
        tasks(images).backward()
        optimizer.step()
        scheduler.step()
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise PPEError(f"The weights are not finite with learning_rate {learning_rate}; pretrain with a lower one.")
    run_directory.path.mkdir(parents=True, exist_ok=True)
    save_model(run_directory.model_path, model)
    print(f"Wrote {run_directory.model_path}; use it as --finetune_from, with the overlay learned_tiles.yaml.")
