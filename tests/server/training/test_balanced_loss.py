import torch

from monai_ppe.server.training.loss import BalancedLoss


def test_rare_and_common_classes_have_equal_total_weight():
    for multi_label, labels in ((False, torch.eye(2)[[0] * 9 + [1]]), (True, torch.eye(10)[:, :2])):
        logits = torch.zeros(2, requires_grad=True)
        BalancedLoss(labels, multi_label)(logits.expand(10, 2), labels).backward()
        assert logits.grad.abs().max() < 1e-6
