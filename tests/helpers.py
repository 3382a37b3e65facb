import csv
import importlib.util
import json
import re
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from click.testing import CliRunner
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

from monai_ppe.cli import main

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "sample_data"
STORED = Path(__file__).parent / "stored"


def run_cli(*arguments, status=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def run_cli_expecting_error(*arguments):
    output = run_cli(*arguments, status=1)
    assert output.startswith("Error: ") and output.count("\n") == 1, output
    return output


def run_export(source, output_directory, key, *options, status=0):
    arguments = "export", source, output_directory, "--key-file", key, "--size", 32, *options
    return run_cli_expecting_error(*arguments) if status == 1 else run_cli(*arguments, status=status)


def make_noise_image(seed, shape=(32, 32), spread=20):
    return np.random.default_rng(seed).normal(128, spread, shape).clip(0, 255).astype(np.uint8)


def make_smooth_image(seed, size=64, channels=1, grain=4):
    """A smooth CHW image with detail at two scales, which a jigsaw solver can reassemble."""
    rng = np.random.default_rng(seed)

    def make_field(sigma):
        blurred = cv2.GaussianBlur(rng.normal(size=(size, size)), (0, 0), sigma)
        return blurred / blurred.std()

    base = 128 + 30 * make_field(2 * grain) + 12 * make_field(grain / 2)
    return (
        np.stack([base + 15 * make_field(2 * grain) * (channels > 1) for _ in range(channels)])
        .clip(0, 255)
        .astype(np.uint8)
    )


@cache
def make_phantom(seed, size=224):
    spec = importlib.util.spec_from_file_location("make", SAMPLES / "make.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.draw_chest(np.random.default_rng(seed), seed % 2, size)


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_class_directories(directory, counts, start=0):
    """Every second class has more noise and is darker."""
    for label, (name, count) in enumerate(counts.items()):
        for index in range(start, start + count):
            save_image(
                directory / name / f"{name.split('/')[-1]}{index}.png",
                make_noise_image([label, index], spread=8 + 25 * (label % 2)) // (1 + label % 2),
            )
    return directory


def write_dicom(path, pixels, photometric="MONOCHROME2", bits=None, syntax=None, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, photometric, bits or pixels.itemsize * 8)
    for name, value in tags.items():
        setattr(dataset, name, value)
    if syntax and syntax.is_compressed:
        dataset.compress(syntax)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def read_directory(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def read_json(path):
    return json.loads(path.read_text())


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_file_report(key, output_directory):
    """The private report's rows for the export in `output_directory`, by file."""
    report_path = max(
        key.parent.glob(f"{key.name}.reports/*-{output_directory.name}/files.csv"),
        key=lambda path: path.stat().st_mtime_ns,
    )
    return {row["file"]: row for row in read_csv(report_path)}


def get_config_paths(bundle, *names):
    return [str(ROOT / f"bundles/{bundle}_classification/configs/{name}.yaml") for name in names]


def run_bundle(bundle, names, dataset_dir, output_dir, **overrides):
    """Run a config in this process, and raise our own error if it is the cause of MONAI's."""
    from monai.bundle import run

    from monai_ppe import PPEError

    try:
        run(
            config_file=get_config_paths(bundle, *names.split()),
            dataset_dir=str(dataset_dir),
            output_dir=str(output_dir),
            **overrides,
        )
    except RuntimeError as error:
        cause = error
        while cause is not None and not isinstance(cause, PPEError):
            cause = cause.__cause__
        raise (cause or error) from None
    return output_dir


def read_code_blocks(pages, language):
    text = "".join((ROOT / page).read_text() for page in pages)
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
