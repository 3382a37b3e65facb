"""The default network for `tiles`."""

import torch
from torch import nn

from monai_ppe.server.models.networks.interfaces import FeatureEnsemble
from monai_ppe.server.models.networks.zonenet.ensemble_members import (
    FlipMember,
    HistogramMember,
    LayoutMember,
    MILMember,
    ReconstructionMember,
    ZoneMember,
)
from monai_ppe.server.models.networks.zonenet.features import FeatureExtractor

DEFAULT_WIDTH = 32
_CPU_BATCH_VALUES = 4 * 224 * 224  # a CPU is faster on batches that fit its cache


class ZoneNet(FeatureEnsemble):
    """Classifies an image from each zone's set of 2 px tiles, with no key.

    It is invariant to the order and orientation of the tiles within a zone, and to the masked bits.
    `extract_features` reduces the tiles to fixed statistics. In `forward_head`, each member of a small ensemble reads
    one view of them. The members are trained separately, so in training mode the logits are (members, N, classes).
    In evaluation mode they are summed with the weights in `shares`, which the bundle fits on the validation images.
    `summarise` and `decide` are other names of the two stages. The input is (N, C, size, size) floats from 0 to 1.

    Args:
        num_classes: output logits.
        in_channels: 1 or 3.
        size: the height and width of the input.
        zones: the cipher's zones per axis.
        visible_bits: the cipher's visible bits.
        width: the channels of every member are a multiple of this.
        edition: the architecture's version. 1 lacks the texture histograms, the multiple-instance and flip members,
            and ensemble weights for each class.

    Raises:
        PPEError: `size` is not a multiple of 2 * `zones`.
    """

    # The names of these buffers, and of the members, are state-dict keys.
    centre: torch.Tensor
    scale: torch.Tensor
    shares: torch.Tensor

    def __init__(
        self,
        num_classes: int = 2,
        in_channels: int = 1,
        size: int = 224,
        zones: int = 1,
        visible_bits: int = 8,
        width: int = DEFAULT_WIDTH,
        edition: int = 2,
    ) -> None:
        super().__init__()
        self.feature_extractor = extractor = FeatureExtractor(
            in_channels, size, zones, visible_bits, with_textures=edition > 1
        )
        self.cpu_batch_size = max(1, _CPU_BATCH_VALUES // (in_channels * size**2))
        zone_width = 2 * width * max(1, 4 // zones)  # few zones are cheap, so use more channels
        self.zone_member = ZoneMember(num_classes, extractor.zone_features, zones, zone_width)
        self.spot_members = nn.ModuleList()
        self.sketch_members = nn.ModuleList()
        self.histogram_members = nn.ModuleList([HistogramMember(num_classes, extractor.histogram_bins, 8 * width)])
        if zones > 1:
            reconstruction_shape = extractor.statistic_count, extractor.reconstruction_size
            self.sketch_members.append(ReconstructionMember(num_classes, *reconstruction_shape, max(1, width // 2)))
            self.sketch_members.append(LayoutMember(num_classes, *reconstruction_shape, zones, width))
            if edition > 1:
                self.spot_members.append(MILMember(num_classes, extractor.zone_features, zones, 3 * width))
                self.sketch_members.append(FlipMember(num_classes, *reconstruction_shape, max(1, width // 2)))
        else:  # without zones, the histograms are the most informative view
            self.histogram_members.append(HistogramMember(num_classes, extractor.histogram_bins, 8 * width))

        member_count = 1 + len(self.spot_members) + len(self.sketch_members) + len(self.histogram_members)
        weights_shape = (member_count, num_classes) if edition > 1 else (member_count,)
        self.register_buffer("centre", torch.zeros(sum(extractor.lengths)))
        self.register_buffer("scale", torch.ones(sum(extractor.lengths)))
        self.register_buffer("shares", torch.full(weights_shape, 1 / member_count))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.forward_head(self.feature_extractor(images))

    def extract_features(self, images: torch.Tensor) -> torch.Tensor:
        if images.device.type != "cpu":
            return self.feature_extractor(images)
        return torch.cat([self.feature_extractor(part) for part in images.split(self.cpu_batch_size)])

    summarise = extract_features
    decide = FeatureEnsemble.forward_head

    def compute_member_logits(self, features: torch.Tensor) -> torch.Tensor:
        zones, reconstruction, histograms = self.feature_extractor.split_views((features - self.centre) * self.scale)
        logits = [self.zone_member(zones)]
        logits += [member(zones) for member in self.spot_members]
        logits += [member(reconstruction) for member in self.sketch_members]
        logits += [member(histograms) for member in self.histogram_members]
        return torch.stack(logits).float()

    @torch.no_grad()
    def fit_feature_scaler(self, features: torch.Tensor) -> None:
        self.centre.copy_(features.mean(0))
        self.scale.copy_(features.std(0, correction=0))
        _, reconstruction_mean, _ = self.feature_extractor.split_views(self.centre[None])
        zones, reconstruction, histograms = self.feature_extractor.split_views(self.scale[None])

        # These views update the buffers. A feature has one scale in all zones, and the reconstruction also has one
        # mean, so that it remains an image. The added constant bounds the scale of a bin that is almost always empty.
        zones.copy_(zones.square().mean((2, 3), keepdim=True).sqrt())
        reconstructions = self.feature_extractor.split_views(features)[1]
        reconstruction_mean.copy_(reconstructions.mean((0, 2, 3), keepdim=True))
        reconstruction.copy_(reconstructions.std((0, 2, 3), correction=0, keepdim=True))
        histograms.add_(histograms.mean() / 10)
        self.scale.add_(1e-3).reciprocal_()
