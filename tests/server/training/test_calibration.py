import pytest
import torch

from monai_ppe.server.training.calibration import fit_calibration, fit_ensemble_weights
from monai_ppe.server.training.loss import BalancedLoss


@pytest.mark.parametrize("multi_label", [False, True])
def test_calibrated_loss_prefers_an_accurate_overconfident_model(multi_label):
    labels = torch.eye(2).repeat(200, 1)
    noisy = torch.randn(400, 2, generator=torch.Generator().manual_seed(0))
    better, worse = 12 * (2 * labels - 1 + 1.5 * noisy), 0.1 * (2 * labels - 1 + 4 * noisy)
    loss = BalancedLoss(labels, multi_label)
    assert loss(better, labels) > loss(worse, labels)
    assert fit_calibration(better, labels, loss).loss < fit_calibration(worse, labels, loss).loss


def test_calibration_inverts_a_distortion_and_regularizes_small_samples():
    torch.manual_seed(0)
    true, shift = 2 * torch.randn(6000, 3), torch.tensor([1.0, 0.0, -1.0])
    labels = torch.eye(3)[torch.multinomial(true.softmax(1), 1)[:, 0]]
    loss = BalancedLoss(labels, False)
    fit = fit_calibration(3 * (true + shift), labels, loss)
    assert fit.temperature == pytest.approx(3, rel=0.06) and torch.allclose(fit.offsets, -shift, atol=0.15)
    few = fit_calibration(torch.eye(3)[:2], torch.eye(3)[:2], loss)
    assert 0.3 < few.temperature < 1 and few.offsets[2] == 0


@pytest.mark.parametrize("multi_label", [True, False])
def test_ensemble_weights_favor_the_informative_member_of_each_finding(multi_label):
    """The logits of exclusive classes are compared with each other, so they need the same ensemble weights."""
    torch.manual_seed(0)
    labels = torch.eye(2)[torch.randint(2, (400,))]
    logits = torch.randn(2, 400, 2)
    logits[0, :, 0] += 4 * labels[:, 0] - 2
    logits[1, :, 1] += 4 * labels[:, 1] - 2
    ensemble_weights = torch.zeros(2, 2)
    fit_ensemble_weights(ensemble_weights, logits, labels, BalancedLoss(labels, multi_label))
    assert torch.allclose(ensemble_weights.sum(0), torch.ones(2))
    if multi_label:
        assert ensemble_weights.diagonal().min() > 0.8
    else:
        assert torch.equal(ensemble_weights[:, 0], ensemble_weights[:, 1])
