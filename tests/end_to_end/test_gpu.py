"""Tests that need a GPU. `make gpu-check` runs them; without a GPU they are skipped."""

import numpy as np
import pytest
import torch
from helpers import (
    get_config_paths,
    read_json,
)
from ignite.engine import Events
from monai.bundle import ConfigWorkflow

from monai_ppe import Cipher, load_model
from monai_ppe.owner.cipher.schemes import SCHEMES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SMALL_TIMM = {"model_name": "test_efficientnet", "pretrained": False}
SMALL_CONVMIXER = {"dim": 16, "depth": 2}
GPU_CASES = [
    ("tilenet", "train", "tiles", {}),
    ("efficientnet", "train ahmad_block", "etc-gray", SMALL_TIMM),
    ("efficientnet", "train ahmad_conventional", "etc-gray", SMALL_TIMM),
    ("convmixer", "train qi_cifar10", "block-scramble", SMALL_CONVMIXER),
    ("convmixer", "train qi_cifar10 qi_augmentation", "block-scramble", SMALL_CONVMIXER),
    ("convmixer", "train madono_cifar10", "ele", {"depth": 8, "alpha": 6}),
]
parametrize_bundles = pytest.mark.parametrize(("bundle", "names", "scheme", "settings"), GPU_CASES)


@pytest.fixture
def create_trainer(make_export, tmp_path, monkeypatch):
    monkeypatch.setenv("MONAI_PPE_PUBLIC_KEY_FILE", str(make_export.directory / "a.key"))

    def create(run, bundle="convmixer", names="train", scheme="block-scramble", **settings):
        directories = {"dataset_dir": str(make_export(scheme)), "output_dir": str(tmp_path / run)}
        workflow = ConfigWorkflow(
            get_config_paths(bundle, *names.split()), epochs=3, batch_size=16, **directories, **settings
        )
        workflow.initialize()
        return workflow.trainer

    return create


def read_losses(run):
    return [epoch["train_loss"] for epoch in read_json(run / "history.json")]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_gpu_and_cpu_give_the_same_ciphertext(scheme, dtype, key):
    images = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(5, 3, 32, 32), dtype=dtype)
    cipher = Cipher(key, scheme)
    expected = cipher.encrypt(images)

    pixels, ids = cipher.encrypt(torch.from_numpy(images).cuda())
    assert pixels.is_cuda
    assert ids == expected.ids
    assert np.array_equal(pixels.cpu().numpy(), expected.pixels)
    assert np.array_equal(cipher.decrypt(pixels, ids).cpu().numpy(), images)


@parametrize_bundles
def test_no_step_synchronizes_with_the_gpu(bundle, names, scheme, settings, create_trainer, tmp_path):
    trainer = create_trainer("run", bundle, names, scheme, **settings)

    @trainer.on(Events.GET_BATCH_STARTED)
    def forbid_synchronization():
        if trainer.state.epoch > 1:  # the first epoch sends tables to the device
            torch.cuda.set_sync_debug_mode("error")

    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: torch.cuda.set_sync_debug_mode("default"))
    try:
        trainer.run()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.isfinite(read_losses(tmp_path / "run")).all()


@parametrize_bundles
def test_resumed_run_matches_an_uninterrupted_run(bundle, names, scheme, settings, create_trainer, tmp_path):
    create_trainer("uninterrupted", bundle, names, scheme, **settings).run()

    def interrupt():
        raise KeyboardInterrupt

    interrupted = create_trainer("interrupted", bundle, names, scheme, **settings)
    interrupted.add_event_handler(Events.EPOCH_STARTED(once=2), interrupt)
    with pytest.raises(KeyboardInterrupt):
        interrupted.run()
    create_trainer("interrupted", bundle, names, scheme, **settings).run()
    assert read_losses(tmp_path / "interrupted") == pytest.approx(read_losses(tmp_path / "uninterrupted"), rel=1e-3)


@pytest.mark.parametrize("change", [{"cuda_graphs": True}, {"cache_gb": 0}, {"compile": True}], ids=str)
def test_speed_settings_do_not_change_the_loss(change, create_trainer, tmp_path):
    create_trainer("usual", mixed_precision=False, **SMALL_CONVMIXER).run()
    create_trainer("changed", mixed_precision=False, **SMALL_CONVMIXER, **change).run()
    reference_losses = read_losses(tmp_path / "usual")
    assert reference_losses[-1] < reference_losses[0]
    assert read_losses(tmp_path / "changed") == pytest.approx(reference_losses, rel=0.01)


def test_disk_cache_does_not_change_the_loss(create_trainer, tmp_path):
    create_trainer("memory", "tilenet", scheme="tiles").run()
    create_trainer("disk", "tilenet", scheme="tiles", cache_gb=0).run()
    assert read_losses(tmp_path / "disk") == pytest.approx(read_losses(tmp_path / "memory"), rel=0.01)


def test_gpu_checkpoint_has_only_cpu_tensors(create_trainer, tmp_path):
    create_trainer("run", **SMALL_CONVMIXER).run()
    model = load_model(tmp_path / "run/model.pt")
    assert not any(tensor.is_cuda for tensor in model.state_dict().values())
