"""Recommend a private setting from a trial's validation AUCs and leakage."""

from collections.abc import Sequence

from monai_ppe.core.approved_settings import FEATURES_SCHEME
from monai_ppe.workflows.trial.result import AucEstimate, Recommendation, RowKind, TrialRow

_MIN_AUC_MARGIN = 0.005
_MARGIN_FRACTION = 0.1  # of 1 minus the best AUC
_MAX_AUC_LOSS = 0.1  # relative to plaintext
_CHANCE_AUC = 0.5
_MAX_INTERVAL_WIDTH = 0.12


def recommend_setting(rows: Sequence[TrialRow], plaintext: AucEstimate, histogram: AucEstimate) -> Recommendation:
    """Select the private setting that leaks least, among those whose AUC is within a margin of the best."""
    private_rows = [row for row in rows if row.setting.kind is RowKind.PRIVATE]
    if not private_rows:
        return Recommendation(None, "Unsuitable: no setting that is approved for these samples could be run.", [])
    best = max(row.score for row in private_rows)
    cautions = []
    if any(row.score.high - row.score.low > _MAX_INTERVAL_WIDTH for row in private_rows):
        cautions.append(
            "The confidence intervals are wide, so the recommendation may change with more validation images."
        )

    if best.low <= _CHANCE_AUC and plaintext.low <= _CHANCE_AUC:
        verdict = (
            "Unsuitable: even the plaintext AUC is not significantly above chance. Check the labels, or add images."
        )
        return Recommendation(None, verdict, cautions)
    # `tiles` preserves the histogram, so a reference that does not beat it shows no need for hidden detail.
    is_detail_lost = plaintext.auc - best.auc > _MAX_AUC_LOSS and plaintext.auc > histogram.auc
    if best.low <= _CHANCE_AUC or is_detail_lost:
        verdict = (
            f"Unsuitable: the best AUC of a private setting is {best.auc:.3f}, against {plaintext.auc:.3f} on "
            "plaintext. The task seems to need detail that these settings hide."
        )
        return Recommendation(None, verdict, cautions)

    standard_error = (best.auc - best.low) / 2  # a gain within the noise never justifies more leakage
    margin = max(_MIN_AUC_MARGIN, _MARGIN_FRACTION * (1 - best.auc), standard_error)
    selected = _select_least_leakage([row for row in private_rows if row.score.auc >= best.auc - margin])
    if histogram.auc >= selected.score.low:
        cautions.append(
            "The histogram baseline does about as well. Check whether the labels correlate with the scanner, the view "
            "or the exposure, rather than the disease."
        )
    if thumbnail := _find_dominating_thumbnail(rows, selected):
        cautions.append(
            f"A plaintext thumbnail of {thumbnail.setting.thumbnail_size} px has at least this AUC, and its "
            "reconstructions are no closer. Encryption gains nothing over downsampling on this task."
        )
    verdict = (
        f"Use {' '.join(selected.setting.export_arguments)}: it leaks least of the private settings within "
        f"{margin:.3f} of their best AUC. The AUC is {selected.score.auc:.3f}, against {plaintext.auc:.3f} on "
        f"plaintext, and the equivalent resolution is {selected.equivalent_resolution} px."
    )
    return Recommendation(selected.setting, verdict, cautions)


def _select_least_leakage(rows: list[TrialRow]) -> TrialRow:
    """More zones never count as less leakage. A tie goes to `tiles`, which links a patient's images less well."""
    fewest_zones_by_scheme: dict[str | None, TrialRow] = {}
    for row in sorted(rows, key=lambda row: row.setting.zones or 1):
        fewest_zones_by_scheme.setdefault(row.setting.scheme, row)
    return min(
        fewest_zones_by_scheme.values(),
        key=lambda row: (row.equivalent_resolution, row.setting.scheme == FEATURES_SCHEME),
    )


def _find_dominating_thumbnail(rows: Sequence[TrialRow], selected: TrialRow) -> TrialRow | None:
    for row in rows:
        if row.setting.kind is RowKind.THUMBNAIL and row.score.auc >= selected.score.auc and row.psnr <= selected.psnr:
            return row
    return None
