import numpy as np

from monai_ppe.workflows.trial.result import AucEstimate, RowKind, Setting, TrialRow


def make_estimate(auc):
    half_width = min(0.04, 1 - auc)
    return AucEstimate(auc, auc - half_width, auc + half_width)


def make_row(scheme, zones, auc, resolution, kind=RowKind.PRIVATE):
    return TrialRow(
        setting=Setting(kind=kind, scheme=scheme, zones=zones, thumbnail_size=None if scheme else 8),
        score=auc if isinstance(auc, AucEstimate) else make_estimate(auc),
        equivalent_resolution=resolution,
        psnr=float(resolution),
        attack="kernel ridge",
        reconstructions=np.zeros((1, 1, 4, 4), np.uint8),
    )
