"""Step: group the images by patient, study or file, and assign each group a split."""

from collections import Counter
from collections.abc import Iterator

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.owner.export.candidates import list_content_hashes
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.index.candidates import Candidate, Stratum
from monai_ppe.owner.index.groups import GroupMember, GroupTable
from monai_ppe.owner.index.lookup_keys import format_id_key, format_legacy_origin_key, format_origin_key
from monai_ppe.owner.labels.labeler import TABLE_LABEL_SOURCE
from monai_ppe.owner.labels.patient_groups import GroupKeys, compute_group_keys, find_new_placeholders
from monai_ppe.owner.labels.splits import VALIDATION, GroupItem, Splitter, get_split_fractions

_MAX_GROUPS_PER_KEY = 2


def assign_splits(context: ExportContext) -> None:
    strata = context.candidates.list_strata()
    predefined_splits = context.candidates.get_predefined_splits()
    is_labeled = _is_labeled_export(context, strata, predefined_splits)
    placeholders = _find_placeholders(context, is_labeled)
    groups = GroupTable(context.index, _list_members(context, placeholders))

    fractions = get_split_fractions(predefined_splits, is_labeled)
    splitter = Splitter(
        store=context.index.splits if is_labeled else context.index.splits.create_temporary(),
        fractions=fractions,
        common_keys=groups.find_common_keys(_MAX_GROUPS_PER_KEY),
        class_counts=_count_images_by_class(strata),
    )
    for assignment in splitter.assign_splits(groups.list_groups):
        context.candidates.set_split(
            assignment.row_id, assignment.group, None if assignment.problem else assignment.split
        )
        if assignment.problem:
            context.candidates.exclude_image(assignment.row_id, assignment.problem)

    if predefined_splits:
        validation_note = "" if VALIDATION in predefined_splits else "; validation comes from training"
        context.notes.append(f"The predefined split was kept{validation_note}.")
    elif not is_labeled:
        context.notes.append("With fewer than two classes, the images are in the test split, for inference.")


def _is_labeled_export(context: ExportContext, strata: list[Stratum], predefined_splits: set[str]) -> bool:
    """Only a labeled export follows and fixes splits. A single directory, such as `week 42`, need not be a class."""
    label_sets = {stratum.labels for stratum in strata if stratum.labels is not None}
    if len(label_sets) != 1:
        return bool(label_sets)
    if (
        predefined_splits
        or context.record.label_source == TABLE_LABEL_SOURCE
        or context.record.has_named_classes
        or context.options.classes
    ):
        return True
    class_lists = [classes for classes in context.index.exports.list_class_lists() if len(classes) > 1]
    known_classes = {normalize_class_name(name) for classes in class_lists for name in classes}
    return any(normalize_class_name(name) in known_classes for name in label_sets.pop())


def _find_placeholders(context: ExportContext, is_labeled: bool) -> set[str]:
    """Return the placeholder patient ids. An id keeps its first classification, as real or as a placeholder."""
    splits = context.index.splits
    files = (
        (image.patient, image.identity, image.source_uri) for image in context.candidates.list_images_with_patient()
    )
    new_placeholders = find_new_placeholders(files, splits.get_splits)
    if is_labeled:
        splits.store_placeholders(new_placeholders)
    return new_placeholders | splits.get_placeholders()


def _list_members(context: ExportContext, placeholders: set[str]) -> Iterator[GroupMember]:
    """Yield each listed image with its group, and then warn of the groups that are not patients."""
    images_by_kind = Counter[str]()
    for image in context.candidates.list_included_images():
        group_keys = _compute_group_keys(context, image, placeholders)
        group = group_keys.group or image.group
        yield GroupMember(group, image.sort_key, _create_group_item(image, group_keys))
        kind = group.partition(" ")[0]
        images_by_kind[kind] += not image.is_carried
    images_by_kind = +images_by_kind
    if images_by_kind.keys() - {"patient"}:
        counts_text = ", ".join(f"{count} by {kind}" for kind, count in sorted(images_by_kind.items()))
        context.warnings.append(f"Patient ids are missing or one placeholder, so images were grouped: {counts_text}.")


def _compute_group_keys(context: ExportContext, image: Candidate, placeholders: set[str]) -> GroupKeys:
    """A volume's slices identify its patient too, in a later export of a part of it or of its slices as images."""
    keys = compute_group_keys(image.patient, image.identity, placeholders)
    _, *slice_hashes = list_content_hashes(context, image)
    if not slice_hashes:
        return keys
    return GroupKeys(keys.group, (*keys.stored_keys, *slice_hashes), (*keys.lookup_keys, *slice_hashes))


def _create_group_item(image: Candidate, group_keys: GroupKeys) -> GroupItem:
    uid = image.identity.uid
    return GroupItem(
        row_id=image.row_id,
        labels=image.labels or (),
        predefined_split=image.predefined_split,
        content_keys=_get_content_keys(image),
        legacy_keys=(*image.legacy_keys, format_legacy_origin_key(image.source_uri, image.frame, uid)),
        stored_keys=group_keys.stored_keys,
        lookup_keys=group_keys.lookup_keys,
        origin_key=format_origin_key(image.source_uri, image.frame, uid),
    )


def _get_content_keys(image: Candidate) -> tuple[str, str]:
    """Two images that differ only in their redacted text have one id."""
    assert image.id is not None
    return image.content_hash, format_id_key(image.id)


def _count_images_by_class(strata: list[Stratum]) -> Counter[str]:
    counts = Counter[str]()
    for stratum in strata:
        for name in stratum.labels or ():
            counts[name] += stratum.image_count
    return counts
