"""Any image network, behind the canonical layout of `tiles` ciphertext."""

import torch
from torch import nn
from torch.nn import functional as F

from monai_ppe.server.data.tiles.layout import HistogramLayout, MosaicLayout
from monai_ppe.server.models.networks.explicit_padding import use_explicit_padding
from monai_ppe.server.models.networks.interfaces import FeatureNetwork, PenalizedNetwork

_MIN_DEVIATION = 1e-4
# timm repeats a pretrained network's three input filters over all channels, and the colors should dominate their sum.
_COLOR_GAIN = 2.0
_TEXTURE_GAIN = 0.6


class LayoutNetwork(FeatureNetwork, PenalizedNetwork):
    """Computes the canonical layout, standardizes and resizes it, and classifies it with `backbone`.

    Its output does not depend on the key. The input is (N, C, H, W) floats from 0 to 1.

    Args:
        layout: the result of `create_layout`.
        backbone: a network whose input has the layout's channels.
        layout_size: the height and width of the backbone's input.
    """

    center: torch.Tensor
    scale: torch.Tensor

    def __init__(self, layout: HistogramLayout | MosaicLayout, backbone: nn.Module, layout_size: int) -> None:
        super().__init__()
        use_explicit_padding(backbone)
        self.layout = layout
        self.backbone = backbone
        self.layout_size = layout_size
        self.register_buffer("center", torch.zeros(layout.shape))
        self.register_buffer("scale", torch.ones(layout.shape))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.forward_head(self.layout(images))

    def extract_features(self, images: torch.Tensor) -> torch.Tensor:
        return self.layout(images)

    def forward_head(self, features: torch.Tensor) -> torch.Tensor:
        inputs = (features - self.center) * self.scale
        if self.layout_size != self.center.shape[-1]:
            inputs = F.interpolate(inputs, size=[self.layout_size, self.layout_size], mode="bilinear")
        return self.backbone(inputs.contiguous(memory_format=torch.channels_last))

    @torch.no_grad()
    def fit_feature_scaler(self, features: torch.Tensor) -> None:
        if isinstance(self.layout, MosaicLayout):  # one mean and scale for each channel, so that it remains an image
            deviation, mean = torch.std_mean(features, (0, 2, 3), correction=0, keepdim=True)
            gain = torch.full_like(mean, _TEXTURE_GAIN)
            gain[:, :3] = _COLOR_GAIN
            scale = gain / (deviation + _MIN_DEVIATION)
        else:  # the mean deviation bounds the scale of a bin that is almost always empty
            deviation, mean = torch.std_mean(features, 0, correction=0, keepdim=True)
            scale = 1 / (deviation + deviation.mean() + _MIN_DEVIATION)
        self.center.copy_(mean[0])
        self.scale.copy_(scale[0])

    def penalty(self) -> torch.Tensor:
        """Return the backbone's regularization term, or zero if it has none."""
        return self.backbone.penalty() if isinstance(self.backbone, PenalizedNetwork) else torch.zeros(())
