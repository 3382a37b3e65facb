"""Small exports of the scheme `features`. Use them with the fixture `inline_workers`."""

from encoder_helpers import make_random_images, write_tiny_encoder
from helpers import run_export, save_image

from monai_ppe.owner.features.projection import MIN_FIT_IMAGE_COUNT

SIZE = 16
SPLIT_SIZES = {"train": MIN_FIT_IMAGE_COUNT + 4, "val": 8, "test": 8}


def write_feature_source(directory, split_sizes=SPLIT_SIZES, seed=0):
    """Write `SPLIT/CLASS/SEED-INDEX.png`, with the classes `bright` and `dark`."""
    images = enumerate(make_random_images(sum(split_sizes.values()), size=SIZE, seed=seed)[:, 0])
    for split, image_count in split_sizes.items():
        for _, (index, image) in zip(range(image_count), images):
            class_name, pixels = ("dark", image // 2) if index % 2 else ("bright", image)
            save_image(directory / split / class_name / f"{seed}-{index}.png", pixels)
    return directory


def export_features(source, output_directory, key, *options, status=0):
    return run_export(
        source, output_directory, key, "--scheme", "features", "--size", SIZE, "--keep-text", *options, status=status
    )


def write_feature_export(directory, key):
    """Write `source`, the encoder and the export `out` into `directory`, and the projection beside `key`."""
    source = write_feature_source(directory / "source")
    return export_features(source, directory / "out", key, "--encoder", write_tiny_encoder(directory))
