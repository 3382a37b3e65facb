"""Count the test images that a predictions file omits. A server could raise its scores by omitting its errors."""

from typing import NamedTuple

from monai_ppe.owner.index.history import History


class Coverage(NamedTuple):
    image_count: int  # in the test split of the exports that the predictions are for
    missing_count: int
    export_ids: list[int]


def measure_test_coverage(history: History, predicted_ids: list[str]) -> Coverage:
    """Infer the exports greedily: the fewest that contain `predicted_ids`, with the smallest test split on a tie."""
    ids_by_export = history.group_ids_by_export(predicted_ids)
    test_ids_by_export = {export: history.get_test_ids(export) for export in ids_by_export}
    unassigned_ids = set[str]().union(*ids_by_export.values())
    test_ids: set[str] = set()
    export_ids = []
    while unassigned_ids:
        best_export = max(
            ids_by_export,
            key=lambda export: (len(ids_by_export[export] & unassigned_ids), -len(test_ids_by_export[export])),
        )
        unassigned_ids -= ids_by_export.pop(best_export)
        test_ids |= test_ids_by_export[best_export]
        export_ids.append(best_export)
    return Coverage(len(test_ids), len(test_ids.difference(predicted_ids)), sorted(export_ids))
