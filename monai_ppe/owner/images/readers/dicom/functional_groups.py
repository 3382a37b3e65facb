"""Attributes of each frame of an enhanced file, from all of its functional groups (PS3.3 C.7.6.16)."""

from collections.abc import Collection, Iterable, Iterator

from pydicom import Dataset
from pydicom.datadict import dictionary_has_tag, dictionary_VR, keyword_dict

from monai_ppe.owner.images.readers.dicom.tags import read_texts

type Tags = dict[str, list[str]]


def read_frame_tags(dataset: Dataset, keywords: Collection[str]) -> list[Tags]:
    """For each frame, the values in its own groups, or else in the shared groups, or else at the top level."""
    shared_groups = dataset.get("SharedFunctionalGroupsSequence") or []
    common_tags = collect_tags([dataset], keywords) | collect_tags(_walk_items(shared_groups), keywords)
    frame_tags = [common_tags] * int(dataset.NumberOfFrames)
    per_frame_groups = dataset.get("PerFrameFunctionalGroupsSequence") or []
    for index, group in zip(range(len(frame_tags)), per_frame_groups):
        frame_tags[index] = common_tags | collect_tags(_walk_items([group]), keywords)
    return frame_tags


def _walk_items(items: Iterable[Dataset]) -> Iterator[Dataset]:
    """`items`, and the items of their standard sequences at any depth."""
    for item in items:
        yield item
        for tag in list(item.keys()):
            if dictionary_has_tag(tag) and dictionary_VR(tag) == "SQ":
                yield from _walk_items(item[tag].value or [])


def collect_tags(items: Iterable[Dataset], keywords: Collection[str]) -> Tags:
    """The values of `keywords` at the top level of each item. Empty attributes are omitted."""
    tags: Tags = {}
    for item in items:
        for keyword in keywords:
            tag = keyword_dict[keyword]
            if tag in item and (texts := read_texts(item, tag)):
                tags.setdefault(keyword, []).extend(texts)
    return tags
