"""Keep MONAI's disk caches from serving stale ciphertext, and from storing plaintext.

On a cache hit no transform runs; the only call for every item is the dataset's `hash_func`. So each `PersistentDataset`
(including `LMDBDataset` and `CacheNTransDataset`) that contains an encrypting transform gets a `hash_func` that also
covers the key's fingerprint, the settings of every cached step and the source file. Other datasets are unchanged.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import torch
from monai.data import LMDBDataset, PersistentDataset
from monai.transforms import Compose, RandomizableTrait, Transform
from monai.utils import TraceKeys

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.transforms.base import EncryptMapTransformBase, EncryptTransformBase
from monai_ppe.owner.transforms.loaded_image import FILENAME_KEY, get_meta
from monai_ppe.owner.transforms.pipeline import iter_leaf_transforms
from monai_ppe.owner.transforms.settings_digest import compute_settings_digest
from monai_ppe.owner.transforms.steps import StepKind, classify_name, get_locatable_transform

# A cache writes this enum into an image's `applied_operations`, and could not load the entry again.
torch.serialization.add_safe_globals([TraceKeys])


@cache
def install_disk_cache_guard() -> None:
    """Wrap `PersistentDataset.__init__`. Each encrypting transform calls this before any dataset can contain it."""
    original_init = PersistentDataset.__init__

    @wraps(original_init)
    def guarded_init(dataset: PersistentDataset, *args: Any, **kwargs: Any) -> None:
        original_init(dataset, *args, **kwargs)
        if dataset.cache_dir is not None and any(_iter_encrypt_transforms(dataset.transform)):
            _enable_id_tracking(dataset)
            dataset.hash_func = _CacheEntryHasher(dataset, dataset.hash_func)
            dataset._pre_transform = partial(_run_cached_steps, dataset)

    PersistentDataset.__init__ = guarded_init


class _CacheEntryHasher:
    def __init__(self, dataset: PersistentDataset, hash_item: Callable[[Any], bytes]) -> None:
        self.dataset = dataset
        self.hash_item = hash_item
        # Any other step may keep state that changes with each call, so its digest is computed only once.
        steps = iter_leaf_transforms(dataset.transform)
        self.initial_digests = [None if _is_stateless(step) else compute_settings_digest(step) for step in steps]

    def __call__(self, item: Any) -> bytes:
        values = list(item.values()) if isinstance(item, Mapping) else [item]
        _reject_plaintext_cache(self.dataset, values)
        file_signatures = [_get_file_signature(value) for value in values if isinstance(value, str | os.PathLike)]
        file_signatures += [_get_file_signature(path) for path in _list_series_files(self.dataset, item)]
        hash_input = self.hash_item(item) + repr((self._list_settings(), file_signatures)).encode()
        return hashlib.sha256(hash_input).hexdigest()[:32].encode()

    def _list_settings(self) -> list[str]:
        compose = self.dataset.transform
        cached_steps = compose.transforms[: _count_cached_steps(self.dataset)]
        leaves = [leaf for step in cached_steps for leaf in iter_leaf_transforms(step)]
        digests = [digest or compute_settings_digest(leaf) for leaf, digest in zip(leaves, self.initial_digests)]
        cache_keys = [transform.cache_key for transform in _iter_encrypt_transforms(compose)]
        return [*digests, *cache_keys, compute_settings_digest(list(_iter_lazy_settings(compose)))]


def _list_series_files(dataset: PersistentDataset, item: Any) -> list[Path]:
    """Return the files under each directory that is encrypted as a series."""
    values = _list_encrypted_values(dataset, item) if isinstance(item, Mapping) else [item]
    directories = [Path(value) for value in values if isinstance(value, str | os.PathLike) and os.path.isdir(value)]
    return [path for directory in directories for path in sorted(directory.rglob("*"))]


def _list_encrypted_values(dataset: PersistentDataset, item: Mapping[Any, Any]) -> list[Any]:
    steps = [step for step in iter_leaf_transforms(dataset.transform) if isinstance(step, EncryptMapTransformBase)]
    return [item.get(key) for step in steps for key in step.keys]


def _is_stateless(step: Any) -> bool:
    is_known = classify_name(type(step).__name__) not in (StepKind.UNKNOWN, StepKind.RANDOM)
    return is_known or get_locatable_transform(step) is not None


def _iter_lazy_settings(transform: Any) -> Iterator[Any]:
    if isinstance(transform, Compose):
        yield transform.lazy, transform.overrides
        for child in transform.transforms:
            yield from _iter_lazy_settings(child)


def _run_cached_steps(dataset: PersistentDataset, item: Any) -> Any:
    """Replaces `dataset._pre_transform`, to reject a plaintext copy of an encrypted entry, as `CopyItemsd` makes."""
    if not isinstance(item, Mapping):
        return type(dataset)._pre_transform(dataset, item)
    encrypted_values = _list_encrypted_values(dataset, item)
    encrypted_paths = {Path(value).expanduser() for value in encrypted_values if isinstance(value, str | os.PathLike)}
    output = type(dataset)._pre_transform(dataset, item)
    for sample in output if isinstance(output, list) else [output]:
        for key, value in sample.items() if isinstance(sample, Mapping) else ():
            if Path(get_meta(value).get(FILENAME_KEY, "")) in encrypted_paths:
                raise PPEError(
                    f"This {type(dataset).__name__} would store the entry {key!r}, a plaintext copy of an encrypted "
                    "image; remove it with DeleteItemsd."
                )
    return output


def _iter_encrypt_transforms(transform: Any) -> Iterator[EncryptTransformBase]:
    for step in iter_leaf_transforms(transform):
        if isinstance(own_transform := get_locatable_transform(step), EncryptTransformBase):
            yield own_transform


def _enable_id_tracking(dataset: PersistentDataset) -> None:
    """An array transform stores the id only in metadata, which caches drop by default."""
    if not any(isinstance(step, EncryptTransformBase) for step in iter_leaf_transforms(dataset.transform)):
        return
    if isinstance(dataset, LMDBDataset):
        raise PPEError("LMDBDataset drops an image's id; use dictionaries, with LoadEncryptedd or PerceptualEncryptd.")
    dataset.track_meta = True


def _reject_plaintext_cache(dataset: PersistentDataset, item_values: list[Any]) -> None:
    steps = dataset.transform.transforms
    cached_count = _count_cached_steps(dataset)
    may_hold_pixels = cached_count > 0 or any(hasattr(value, "shape") for value in item_values)
    encrypts_later = any(
        transform.takes_pixels for step in steps[cached_count:] for transform in _iter_encrypt_transforms(step)
    )
    if may_hold_pixels and encrypts_later:
        raise PPEError(
            f"This {type(dataset).__name__} would store images before they are encrypted. Use LoadEncrypted, or put "
            "PerceptualEncrypt within cache_n_trans and ahead of every random transform, function and nested Compose."
        )


def _count_cached_steps(dataset: PersistentDataset) -> int:
    cached_count = getattr(dataset, "cache_n_trans", None)
    if cached_count is None:
        cached_count = dataset.transform.get_index_of_first(_is_cache_boundary)
    return len(dataset.transform.transforms) if cached_count is None else cached_count


def _is_cache_boundary(step: Any) -> bool:
    return isinstance(step, RandomizableTrait) or not isinstance(step, Transform)


def _get_file_signature(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    if not os.path.isfile(path):
        return None
    file_stat = os.stat(path)
    return file_stat.st_size, file_stat.st_mtime_ns
