"""A tiny, randomly initialized encoder, so that tests of the features scheme need no download."""

import numpy as np

from monai_ppe.owner.features.projection import MIN_FIT_IMAGE_COUNT, fit_projection


def write_tiny_encoder(directory, seed=0, name="test_efficientnet"):
    """Write the random weights of timm model `name` into `directory`, and return the file's path."""
    import safetensors.torch
    import timm
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = timm.create_model(name, num_classes=0)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = None
                torch.nn.init.uniform_(module.weight, 0.5, 1.5)
        with torch.no_grad():
            size = model.pretrained_cfg["input_size"][-1]
            model(torch.randn(2, 3, size, size))  # sets the batch norms' statistics, so activations do not vanish
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{name}.safetensors"
    safetensors.torch.save_file(model.state_dict(), path)
    return path


def make_random_images(count, channels=1, size=16, seed=0):
    """Return uint8 NCHW images of 4 x 4 random blocks with slight noise."""
    generator = np.random.default_rng(seed)
    blocks = generator.integers(0, 240, (count, channels, 4, 4))
    images = blocks.repeat(size // 4, axis=2).repeat(size // 4, axis=3)
    return (images + generator.integers(0, 16, images.shape)).astype(np.uint8)


def fit_tiny_projection(secret, encoder, channels=1, size=16, zones=1):
    """Fit a projection on the minimum number of random images. The projection is not saved."""
    raw_features = encoder.encode(make_random_images(MIN_FIT_IMAGE_COUNT, channels, size), zones)
    return fit_projection(raw_features, secret=secret, encoder=encoder, channels=channels, size=size, zones=zones)
