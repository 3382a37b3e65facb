"""A checkpoint comes from the untrusted side: every defect must end in a `PPEError`, before it costs resources."""

import copy
import io
import os
import pickle
import zipfile

import pytest
import torch
from helpers import STORED
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ppe import PPEError, load_model
from monai_ppe.core.ood_detector import MahalanobisDetector
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.checkpoint import create_checkpoint, save_model, save_state_dict
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.models.resource_limits import compute_max_batch_size

CONVMIXER = {"network": "convmixer", "dim": 4, "depth": 1, "kernel_size": 3}
PLAIN_CIPHER = DataSpec().cipher.to_dict()
REPLACEMENTS = [
    *(None, True, -1, 0, 1, 3, 99, 2000, 10**9, 10**30, 0.5, float("nan"), float("inf")),
    *("", "x", "timm", "\x1b[2J", [], [1, 2], [[0.5]], ["a", "a"], {}, {"a": 1}, (1,)),
    *(torch.zeros(()), torch.ones(3), torch.zeros(2, dtype=torch.long), torch.full((2,), torch.nan)),
]


@pytest.fixture(scope="module")
def checkpoint():
    """A ZoneNet with every optional entry."""
    model = load_model(STORED / "v3/zonenet2.pt")
    images = torch.randint(256, (10, 1, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    model.ood_detector = MahalanobisDetector.fit(images.numpy(), model.spec.cipher.visible_bits)
    return create_checkpoint(model)


def replace_entry(container, keys, value):
    """Return a copy of `container` in which the nested entry at `keys` is `value`."""
    if not keys:
        return value
    result = copy.copy(container)
    result[keys[0]] = replace_entry(container[keys[0]], keys[1:], value) if keys[1:] else value
    return result


def save_and_load(content, directory):
    torch.save(content, directory / "model.pt")
    return load_model(directory / "model.pt")


def rewrite_archive(path, compression=zipfile.ZIP_STORED, pickle_bytes=None):
    with zipfile.ZipFile(STORED / "v3/zonenet2.pt") as source, zipfile.ZipFile(path, "w", compression) as archive:
        for name in source.namelist():
            is_replaced = pickle_bytes is not None and name.endswith("data.pkl")
            archive.writestr(name, pickle_bytes if is_replaced else source.read(name))
    return path


@pytest.mark.parametrize("name", ["v1/model.pt", "v1/last.pt", "v2/model.pt", "v3/model.pt", "v3/last.pt"])
def test_stored_weights_equal_those_that_torch_loads(name):
    expected = torch.load(STORED / name, weights_only=True)["model"]
    actual = load_model(STORED / name).state_dict()
    assert all(torch.equal(actual[key], tensor) for key, tensor in expected.items() if key != "description")


@pytest.mark.parametrize("name", ["model.pt", "last.pt", "state_dict.pt"])
def test_a_flipped_weight_bit_is_rejected(name, tmp_path):
    model = load_model(STORED / "v3/last.pt")
    save_model(tmp_path / "model.pt", model)
    save_state_dict(tmp_path / "state_dict.pt", model)
    (tmp_path / "last.pt").write_bytes((STORED / "v3/last.pt").read_bytes())
    content = bytearray((tmp_path / name).read_bytes())
    content[content.index(model.body.zone_member.head.weight.detach().numpy().tobytes()) + 3] ^= 0x80
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PPEError, match=f"{name} is damaged.*CRC"):
        load_model(tmp_path / name)


@settings(max_examples=60)
@given(data=st.data())
def test_any_flipped_bit_is_rejected_or_changes_nothing(data, tmp_path):
    """Timestamps and padding have no checksum. The central directory is at the end of the file."""
    original = STORED / "v2/model.pt"
    content = bytearray(original.read_bytes())
    offset = data.draw(st.integers(0, len(content) - 1) | st.integers(len(content) - 2500, len(content) - 1))
    content[offset] ^= 1 << data.draw(st.integers(0, 7))
    (tmp_path / "model.pt").write_bytes(content)
    try:
        model = load_model(tmp_path / "model.pt")
    except PPEError:
        return
    torch.testing.assert_close(model.state_dict(), load_model(original).state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("format_version", 9, "format version 9"),
        ("network", CONVMIXER | {"depth": 10**9}, "depth is 1000000000"),
        ("network", {"network": "pyramidnet"}, "cannot learn from tiles"),
        ("network", CONVMIXER | {"layout_size": 4096}, "layout_size is 4096"),
        ("network", CONVMIXER | {"layout_size": "auto"}, "layout_size is 'auto'"),
        ("network", CONVMIXER | {"layout_size": 1024, "patch_size": 1}, "more parameters than the file contains"),
        ("network", {"network": "timm", "model_name": "resnet18", "checkpoint_path": "x"}, "checkpoint_path"),
        ("network/network", "other", "network is 'other'"),
        ("network/width", 2000, "width is 2000"),
        ("network/width", 512, "more parameters than the file contains"),
        ("network/width", 3, "expected torch.float32 of shape"),
        ("data/cipher/visible_bits", 99, "visible_bits is 99"),
        ("data/cipher/size", 8192, "size is 8192"),
        ("data/cipher/key_scope", "shared", "key_fingerprint is None"),
        ("data/classes", 2, "classes is 2"),
        ("data/classes", [0, 1], "classes.0 is 0"),
        ("data/classes", ["a", "a"], "duplicates"),
        ("data/classes", ["a", "\x1b[2J"], r"classes.1 is '\\x1b"),
        ("data/class_tags", ["a"], "class_tags"),
        ("likeness/mean", [0.5], "likeness.mean must have shape"),
        ("likeness/visible_bits", 99, "likeness.visible_bits is 99"),
        ("likeness/limit", float("nan"), "likeness.limit is nan"),
        ("baseline/out.bias", torch.zeros(3), "baseline must have"),
        ("baseline", os.getcwd, "more than weights"),
        ("seen_ids", "a b", "seen_ids"),
        ("model/offsets", torch.tensor([0, torch.nan]), "offsets.*finite"),
        ("model/offsets", torch.zeros(2, dtype=torch.long), "offsets is torch.int64"),
        ("model/offsets", torch.zeros(1).expand(10**6, 10**6), "not dense"),
        ("model/offsets", torch.zeros(2).to_sparse(), "more than weights"),
        ("model/temperature", torch.tensor(-1.0), "temperature is missing, or is not positive"),
        ("model/unexpected", torch.zeros(1), "'unexpected' is in only one"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_field_is_named(checkpoint, field, value, message, tmp_path):
    with pytest.raises(PPEError, match=message):
        save_and_load(replace_entry(checkpoint, field.split("/"), value), tmp_path)


@pytest.mark.parametrize(
    ("network_config", "size", "message"),
    [
        ({"network": "timm", "model_name": "local-dir:model"}, 224, "timm has no model"),
        ({"network": "timm", "model_name": "hf-hub:timm/resnet18"}, 224, "timm has no model"),
        ({"network": "timm", "model_name": "vit_huge_patch14_224"}, 224, "more parameters than the file contains"),
        (CONVMIXER | {"dim": 64, "patch_size": 1, "permutation": False}, 4096, "intermediate values"),
        (CONVMIXER | {"dim": 32, "patch_size": 1, "permutation": False}, 4096, "values in one tensor"),
        (CONVMIXER | {"patch_size": 1}, 4096, "more parameters than the file contains"),
        (CONVMIXER | {"layout_size": 32}, 224, "plain has no canonical layout"),
        ({"network": "tilenet", "block_size": 1}, 4096, "values in one tensor"),
    ],
)
def test_a_small_file_cannot_describe_an_expensive_network(checkpoint, network_config, size, message, tmp_path):
    content = checkpoint | {"network": network_config, "baseline": None, "likeness": None}
    with pytest.raises(PPEError, match=message):
        save_and_load(replace_entry(content, ["data", "cipher"], PLAIN_CIPHER | {"size": size}), tmp_path)


def test_a_compressed_archive_is_rejected(tmp_path):
    load_model(rewrite_archive(tmp_path / "model.pt"))
    with pytest.raises(PPEError, match="compressed"):
        load_model(rewrite_archive(tmp_path / "model.pt", zipfile.ZIP_DEFLATED))


def test_a_file_without_checksums_is_rejected(checkpoint, tmp_path):
    torch.save(checkpoint, tmp_path / "model.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(PPEError, match="not a zip file"):
        load_model(tmp_path / "model.pt")


def test_a_pickle_cannot_allocate_more_than_its_size(tmp_path):
    nested = []
    for _ in range(60):
        nested = [nested, nested]
    large_bytearray = b"\x80\x02cbuiltins\nbytearray\nJ\xff\xff\xff\x7f\x85R."
    for pickle_bytes, message in ((pickle.dumps(nested, 2), "twice"), (large_bytearray, "bytearray")):
        with pytest.raises(PPEError, match=message):
            load_model(rewrite_archive(tmp_path / "model.pt", pickle_bytes=pickle_bytes))
    storage = torch.zeros(10**5)
    with pytest.raises(PPEError, match="times the file's size"):
        save_and_load({str(index): storage[:] for index in range(10)}, tmp_path)


@settings(max_examples=150)
@given(data=st.data())
def test_a_mutated_checkpoint_is_rejected_or_usable(checkpoint, data, tmp_path):
    name = data.draw(st.sampled_from(["current", "v1/model.pt", "v2/model.pt", "v1/last.pt"]))
    original = checkpoint if name == "current" else torch.load(io.BytesIO((STORED / name).read_bytes()))
    keys = []
    entry = original
    while isinstance(entry, dict | list) and entry and (not keys or data.draw(st.integers(0, 4))):
        keys.append(data.draw(st.sampled_from(list(entry) if isinstance(entry, dict) else range(len(entry)))))
        entry = entry[keys[-1]]
    try:
        model = save_and_load(replace_entry(original, keys, data.draw(st.sampled_from(REPLACEMENTS))), tmp_path)
    except PPEError as error:
        assert str(error).isprintable() and "model.pt" in str(error)
        return
    image = torch.zeros(model.spec.image_shape, dtype=torch.uint8)
    probabilities = model.classify(image)
    assert len(probabilities) == 2 and all(0 <= value <= 1 for value in probabilities.values())
    assert model.ood_detector is None or model.ood_detector.is_out_of_distribution(image.numpy()) in (True, False)


def test_a_large_batch_is_evaluated_in_parts():
    model = Classifier(spec=DataSpec(), **CONVMIXER).eval()
    images = torch.rand(5, 1, 224, 224) * 255
    expected = model(images)
    batch_sizes = []
    model.body.register_forward_pre_hook(lambda module, inputs: batch_sizes.append(len(inputs[0])))
    model.max_batch_size = 2
    torch.testing.assert_close(model(images), expected)
    assert batch_sizes == [2, 2, 1]


@pytest.mark.parametrize(("block_size", "expected"), [(None, 4), (2, 2)])
def test_a_plaintext_tilenet_without_a_recorded_tile_size_has_4_px_tiles(block_size, expected, tmp_path):
    content = create_checkpoint(Classifier("tilenet", DataSpec(), width=2, block_size=expected))
    if block_size is None:
        del content["network"]["block_size"]
    assert save_and_load(content, tmp_path).body.block_size == expected


def test_a_network_that_passes_a_parameter_to_a_submodule_can_be_traced():
    """CaiT does so with its class token."""
    assert compute_max_batch_size("timm", DataSpec(), {"model_name": "cait_xxs24_224"}) > 1
