import pytest
import torch

from monai_ppe.server.data.exports import Exports
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.training.loss import TrainingLoss
from monai_ppe.server.training.network_setup import prepare_network
from monai_ppe.server.training.prepare_batch import PrepareBatch
from monai_ppe.server.training.training_config import TrainingConfig

SMALL_TIMM = {"model_name": "test_efficientnet", "pretrained": False}
SMALL_CONVMIXER = {"dim": 8, "depth": 1}


def test_masked_bits_do_not_affect_the_output(make_export):
    dataset = Exports(make_export("tiles", "--zones", 2)).dataset("test")
    assert dataset.spec.cipher.visible_bits < 8
    model = Classifier("tilenet", dataset.spec).eval()
    pixels = next(dataset.iter_pixel_batches())
    assert torch.equal(model(pixels ^ 1), model(pixels))
    assert not torch.equal(model(pixels ^ 128), model(pixels))


@pytest.mark.parametrize(
    ("network", "scheme", "settings"),
    [
        ("zonenet2", "tiles", {}),
        ("tilenet", "tiles", {}),
        ("timm", "etc-gray", SMALL_TIMM),
        ("convmixer", "block-scramble", SMALL_CONVMIXER | {"kernel_size": 3}),
    ],
)
def test_training_step_runs_on_the_meta_device(network, scheme, settings, make_export):
    dataset = Exports(make_export(scheme)).dataset("training", device="meta")
    model = prepare_network(Classifier(network, dataset.spec, **settings), dataset.device)
    inputs, labels = PrepareBatch(model)(dataset.get_batch(range(8)))
    loss = TrainingLoss(model, dataset, TrainingConfig(learning_rate=0.1, penalty_weight=0.1))
    loss(model.forward_head(inputs), labels).backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())
