"""The bundles and sample data that ship with the package."""

from pathlib import Path

BUNDLES = (
    "tilenet_classification",
    "efficientnet_classification",
    "convmixer_classification",
    "feature_classification",
)


def get_asset_directory(name: str) -> Path:
    """Locate `bundles` or `sample_data`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name
