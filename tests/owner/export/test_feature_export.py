"""`export --scheme features`: fitting, resuming, extending, and what two exports reveal together."""

import shutil
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from conftest import create_seeded_key
from encoder_helpers import write_tiny_encoder
from export_helpers import read_datalist
from feature_export_helpers import SIZE, SPLIT_SIZES, export_features, write_feature_export, write_feature_source
from helpers import (
    make_noise_image,
    make_smooth_image,
    read_csv,
    read_directory,
    read_file_report,
    run_cli,
    run_cli_expecting_error,
    run_export,
    save_image,
    write_dicom,
)
from mock_pacs import MockPacs
from PIL import Image, ImageDraw, ImageFont

from monai_ppe import PPEError
from monai_ppe.core.manifest import Export, get_image_path
from monai_ppe.core.predictions import Predictions, format_class_set
from monai_ppe.owner.export import ExportOptions, ModelInput
from monai_ppe.owner.export import run_export as run_export_function
from monai_ppe.owner.features.encoder import Encoder
from monai_ppe.owner.features.feature_cipher import FeatureCipher

pytestmark = pytest.mark.usefixtures("inline_workers")
IMAGE_COUNT = sum(SPLIT_SIZES.values())


@pytest.fixture(scope="module")
def original(tmp_path_factory, inline_workers):
    directory = tmp_path_factory.mktemp("features")
    output = write_feature_export(directory, create_seeded_key(directory / "keys/owner.key"))
    return SimpleNamespace(
        directory=directory,
        source=directory / "source",
        encoder=directory / "test_efficientnet.safetensors",
        output=output,
    )


@pytest.fixture
def exported(original, tmp_path):
    """A copy of the key's directory and of the export, which a test may change."""
    keys = shutil.copytree(original.directory / "keys", tmp_path / "copied-keys")
    directory = shutil.copytree(original.directory / "out", tmp_path / "out")
    return SimpleNamespace(key=keys / "owner.key", directory=directory, spec=Export(directory).manifest.cipher)


@pytest.fixture
def encoded_counts():
    """The size of each batch that is encoded."""
    counts = []
    encode = Encoder.encode

    def count_and_encode(encoder, images, zones):
        counts.append(len(images))
        return encode(encoder, images, zones)

    with mock.patch.object(Encoder, "encode", count_and_encode):
        yield counts


def list_projections(key):
    return list(key.parent.glob("*.projection-*"))


def read_pixels(path):
    return np.asarray(Image.open(path))[None]


def write_new_images(directory):
    return write_feature_source(directory, {"test": 4}, seed=1)


def test_ids_and_ciphertext_equal_those_of_feature_cipher(original, exported):
    rows = read_file_report(exported.key, exported.directory)
    ciphertexts, ids = FeatureCipher.from_spec(exported.key, exported.spec).encrypt(
        np.stack([read_pixels(original.source / name) for name in rows])
    )
    export = Export(exported.directory)
    assert ids == [row["id"] for row in rows.values()] and len(export.ids) == IMAGE_COUNT
    assert np.abs(np.stack([export.read(image_id) for image_id in ids]) - ciphertexts.astype(int)).max() <= 1
    assert len(read_directory(exported.directory)) == IMAGE_COUNT + 2
    assert f"Encoded {IMAGE_COUNT} images" in original.output and "were clipped" in original.output


def test_projection_is_fitted_on_training_split_only(original, exported):
    cipher = FeatureCipher.from_spec(exported.key, exported.spec)
    training_images = np.stack([read_pixels(path) for path in original.source.glob("train/*/*.png")])
    expected_mean = cipher.encoder.encode(training_images).mean(0)
    np.testing.assert_allclose(cipher.projection.mean, expected_mean, atol=1e-4)


def test_extension_reuses_projection_and_repairs_corrupt_image(original, exported, tmp_path, encoded_counts):
    before = read_datalist(exported.directory)
    corrupt_path = get_image_path(exported.directory, min(before))
    corrupt_path.write_bytes(b"")
    assert "encrypted again: 1" in export_features(original.source, exported.directory, exported.key)
    export_features(write_new_images(tmp_path / "new"), exported.directory, exported.key)
    after = read_datalist(exported.directory)
    assert sum(encoded_counts) == 1 + 4
    assert len(after) == IMAGE_COUNT + 4 and before.items() <= after.items()
    assert Export(exported.directory).manifest.cipher == exported.spec
    assert Export(exported.directory).read(min(before)).shape == exported.spec.ciphertext_shape
    assert len(list_projections(exported.key)) == 1

    export_features(original.source, exported.directory, exported.key, "--prune", "--drop-source", tmp_path / "new")
    assert read_datalist(exported.directory) == before


def test_encoding_an_image_again_keeps_its_published_file(original, exported, tmp_path):
    """Features differ in their last bits between machines, which is exaggerated here."""
    before = read_directory(exported.directory)
    moved_source = shutil.copytree(original.source, tmp_path / "moved")
    encode = Encoder.encode
    with mock.patch.object(Encoder, "encode", lambda *arguments: encode(*arguments) * 1.001):
        export_features(moved_source, exported.directory, exported.key)
    assert read_directory(exported.directory) == before


@pytest.mark.parametrize("is_encoder_changed", [False, True])
def test_killed_run_resumes_from_masked_features(original, key, tmp_path, encoded_counts, is_encoder_changed):
    with (
        mock.patch("monai_ppe.owner.export.feature_steps.save_projection", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        run_export_function(
            ExportOptions(
                source=original.source,
                output_directory=tmp_path / "out",
                key_file=key,
                scheme="features",
                encoder=original.encoder,
                size=SIZE,
                keep_text=True,
            )
        )
    staged_content = b"".join(path.read_bytes() for path in (tmp_path / "out").glob("*/*.staged"))
    byte_frequencies = np.bincount(np.frombuffer(staged_content, np.uint8)) / len(staged_content)
    assert byte_frequencies.max() < 1.2 / 256  # raw floats have few distinct exponent bytes
    assert max(encoded_counts) > 1 and not list_projections(key)

    encoder = write_tiny_encoder(tmp_path, seed=1) if is_encoder_changed else original.encoder
    export_features(original.source, tmp_path / "out", key, "--encoder", encoder)
    assert sum(encoded_counts) == IMAGE_COUNT * (1 + is_encoder_changed)
    assert len(Export(tmp_path / "out").ids) == len(read_directory(tmp_path / "out")) - 2 == IMAGE_COUNT


def test_main_process_encodes_when_there_is_a_gpu(exported, tmp_path, monkeypatch):
    source = write_new_images(tmp_path / "new")
    damaged_path = next(source.glob("*/*/*.png"))
    damaged_path.write_bytes(damaged_path.read_bytes()[:60])
    export_features(source, tmp_path / "cpu", exported.key, "--like", exported.directory, status=3)
    monkeypatch.setattr("monai_ppe.owner.export.feature_steps.has_gpu", lambda: True)
    export_features(source, tmp_path / "gpu", exported.key, "--like", exported.directory, status=3)
    assert Export(tmp_path / "gpu").ids == Export(tmp_path / "cpu").ids
    assert len(Export(tmp_path / "gpu").ids) == 3


def test_exports_of_same_images_share_no_id(original, exported, tmp_path):
    export_features(original.source, tmp_path / "refit", exported.key, "--encoder", original.encoder, "--zones", 2)
    run_export(original.source / "test", tmp_path / "tiles", exported.key, "--size", 48, "--zones", 3, "--keep-text")
    id_lists = [Export(directory).ids for directory in (exported.directory, tmp_path / "refit", tmp_path / "tiles")]
    assert [len(ids) for ids in id_lists] == [IMAGE_COUNT, IMAGE_COUNT, SPLIT_SIZES["test"]]
    assert len(set().union(*id_lists)) == sum(map(len, id_lists))
    assert len(list_projections(exported.key)) == 2


def test_image_is_not_sent_both_with_and_without_its_text(exported, tmp_path):
    image = Image.fromarray(make_smooth_image(0, 160)[0] // 2)
    ImageDraw.Draw(image).text((8, 8), "ZYGOTE^PHANTOM", 255, ImageFont.load_default(14))
    source = save_image(tmp_path / "new/named.png", np.asarray(image)).parent
    output = run_export(source, tmp_path / "redacted", exported.key, "--like", exported.directory, "--size", SIZE)
    assert "Text was redacted in 1 images" in output
    error = export_features(source, tmp_path / "with-text", exported.key, "--like", exported.directory, status=1)
    assert "already sent with its text redacted" in error


def test_shifted_copy_is_excluded(exported, tmp_path):
    image = make_noise_image(0, (SIZE, SIZE + 2))
    save_image(tmp_path / "new/a.png", image[:, 2:])
    save_image(tmp_path / "new/b.png", image[:, :-2])
    output = export_features(tmp_path / "new", tmp_path / "crops", exported.key, "--like", exported.directory)
    assert "b.png: the image is a shifted or cropped copy of a.png" in output


def test_export_from_pacs_equals_export_from_directory(exported, tmp_path):
    uids = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3", "SOPInstanceUID": "1.4"}
    path = write_dicom(tmp_path / "new/a.dcm", make_noise_image(0), **uids)
    export_features(path.parent, tmp_path / "from-directory", exported.key, "--like", exported.directory)
    with MockPacs() as pacs:
        pacs.add(path.read_bytes())
        export_features(pacs.url, tmp_path / "from-pacs", exported.key, "--like", exported.directory)
    assert read_directory(tmp_path / "from-pacs") == read_directory(tmp_path / "from-directory")


def test_unlabeled_export_needs_like_and_reports_misfits(original, exported, tmp_path):
    save_image(tmp_path / "new/noise.png", make_noise_image(0, (SIZE, SIZE), spread=200))
    shutil.copy(min(original.source.glob("train/*/*.png")), tmp_path / "new/a.png")
    arguments = (tmp_path / "new", tmp_path / "unlabeled", exported.key)
    assert "Add --like" in export_features(*arguments, "--encoder", original.encoder, status=1)
    assert not (tmp_path / "unlabeled").exists()

    assert "fitted on: 1, such as noise.png" in export_features(*arguments, "--like", exported.directory)
    rows = read_file_report(exported.key, tmp_path / "unlabeled")
    assert "unlike" in rows["noise.png"]["why"] and not rows["a.png"]["why"]
    assert Export(tmp_path / "unlabeled").manifest.cipher == exported.spec


@pytest.mark.parametrize("options", [(), ("--dry-run",)], ids=str)
def test_too_few_images_are_rejected_before_encoding(original, key, tmp_path, encoded_counts, options):
    source = write_feature_source(tmp_path / "few", {"train": 10, "val": 2, "test": 2})
    error = export_features(source, tmp_path / "out", key, "--encoder", original.encoder, *options, status=1)
    assert "there are 10" in error
    assert not encoded_counts and not (tmp_path / "out").exists() and not list_projections(key)


def test_other_weights_and_lost_projection_are_rejected(exported, tmp_path):
    arguments = (write_new_images(tmp_path / "new"), exported.directory, exported.key)
    before = read_directory(exported.directory)
    assert "SHA-256" in export_features(*arguments, "--encoder", write_tiny_encoder(tmp_path, seed=1), status=1)
    list_projections(exported.key)[0].unlink()
    assert "from a backup" in export_features(*arguments, status=1)
    assert read_directory(exported.directory) == before


def test_failed_download_is_reported_before_anything_is_written(original, key, tmp_path):
    with (
        mock.patch("huggingface_hub.try_to_load_from_cache", return_value=None),
        mock.patch("huggingface_hub.hf_hub_download", side_effect=OSError("no route")),
    ):
        assert "could not be downloaded" in export_features(original.source, tmp_path / "out", key, status=1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("change", [{"size": 64}, {"zones": 2}, {"channels": 3}, {"component_count": 4}], ids=str)
def test_model_cannot_change_settings_of_its_projection(original, exported, tmp_path, change):
    like = ModelInput(replace(exported.spec, **change))
    options = ExportOptions(source=original.source, output_directory=tmp_path / "new", key_file=exported.key, like=like)
    with pytest.raises(PPEError, match=f"has {next(iter(change))} .* altered"):
        run_export_function(options)


def test_public_and_private_images_never_share_a_projection(original, exported, tmp_path):
    source = write_new_images(tmp_path / "new")
    arguments = (source, tmp_path / "rejected", exported.key)
    error = export_features(*arguments, "--like", exported.directory, "--public-data", status=1)
    assert "protects private images" in error

    public_options = ("--public-data", "--encoder", original.encoder)
    output = export_features(original.source, tmp_path / "public", exported.key, *public_options)
    assert f"Warning: {IMAGE_COUNT} of these images are also in a private features export" in output
    assert "fitted on public images" in export_features(*arguments, "--like", tmp_path / "public", status=1)

    run_export(source, tmp_path / "plain", exported.key, "--scheme", "plain", "--public-data")
    assert "was exported with --public-data" in export_features(*arguments, "--like", exported.directory, status=1)
    assert not (tmp_path / "rejected").exists()


def test_link_and_ledger_accept_export_and_decrypt_rejects_it(exported, tmp_path):
    export = Export(exported.directory)
    class_set = format_class_set(export.manifest.class_tags, has_names=False)
    probability = np.tile([0.9, 0.1], (IMAGE_COUNT, 1))
    Predictions(export.ids, probability, ["0", "1"], class_set, multi_label=False).write(tmp_path / "predictions.csv")
    run_cli("link", tmp_path / "predictions.csv", "--key-file", exported.key, "--out", tmp_path / "results.csv")
    assert [row["prediction"] for row in read_csv(tmp_path / "results.csv")] == ["bright"] * IMAGE_COUNT

    run_cli("ledger", "--key-file", exported.key, "--out", tmp_path / "ledger.html")
    assert exported.spec.projection in (tmp_path / "ledger.html").read_text()

    error = run_cli_expecting_error("decrypt", exported.directory, tmp_path / "plaintext", "--key-file", exported.key)
    assert "cannot be decrypted" in error and not (tmp_path / "plaintext").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--zones", 4), "zones must be 1 or 2"),
        (("--block-size", 2), "omit --block-size 2"),
        (("--size", 8), "at least 16"),
        (("--scheme", "tiles", "--encoder", "resnet18"), "needs --scheme features"),
    ],
    ids=str,
)
def test_invalid_options_are_rejected(original, key, tmp_path, options, message):
    assert message in export_features(original.source, tmp_path / "out", key, *options, status=1)
