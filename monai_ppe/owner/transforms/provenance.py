"""Establish what changed an image between its loading and a transform, and reject what cannot be established.

An image counts as unchanged if its digest or its file proves it, or if the calling `Compose` holds its loader and only
neutral steps after that. For any other image, every step must be in that `Compose` and of a known kind.
"""

import contextlib
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
from monai.transforms import LoadImage

from monai_ppe.core.blocks import ORIENTATION_COUNT, apply_orientation
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.transforms.loaded_image import (
    FILENAME_KEY,
    get_meta,
    get_source_path,
    inspect_loaded_image,
    is_from_monai_reader,
    to_channel_first,
)
from monai_ppe.owner.transforms.pipeline import list_preceding_steps
from monai_ppe.owner.transforms.reader import READ_DIGEST_KEY, ViewerReader, compute_pixel_digest
from monai_ppe.owner.transforms.steps import (
    LocatableTransform,
    Step,
    StepKind,
    classify_name,
    run_steps,
)

# `RedactText` adds these to the metadata.
REDACTED_DIGEST_KEY = "ppe_redacted_digest"
ORIENTATION_KEY = "ppe_orientation"
IS_AS_DISPLAYED_KEY = "ppe_is_as_displayed"

_PATCH_META_KEYS = {"location", "patch_index"}
_SHAPE_STEP_NAMES = ("EnsureChannelFirst", "SqueezeDim")
_COPIES_REASON = "Crops and augmented copies of one image reveal more together than each does alone."


class Provenance:
    """The history of `image`, which `transform` received as the dictionary entry `key`, or as an array if that is None.

    Attributes:
        values: the image as (1 or 3, H, W).
        steps: the steps of the calling `Compose` since the image was loaded or redacted.
        is_unchanged: whether `values` are as the loader or `RedactText` returned them, apart from their axis order.
    """

    def __init__(self, image: Any, transform: LocatableTransform, key: Hashable | None) -> None:
        self.image = image
        self.key = key
        self.meta = get_meta(image)
        all_steps = list_preceding_steps(transform, key)
        self._loader, self._steps_since_loader = _split_at_last(all_steps, StepKind.LOADER)
        self._redaction, self.steps = _split_at_last(self._steps_since_loader, StepKind.REDACTION)
        self._is_bare_array = self._loader is None and FILENAME_KEY not in self.meta
        if self._is_bare_array and self._redaction is None:
            self.steps = _drop_custom_loader(self.steps)
        self._check_has_metadata()
        self.values = to_channel_first(image)
        self.is_unchanged = self._is_proven_unchanged()

    @property
    def is_redacted(self) -> bool:
        return self._redaction is not None or REDACTED_DIGEST_KEY in self.meta

    @cached_property
    def operations(self) -> list[dict[str, Any]]:
        """The records in `applied_operations` of transforms that move pixels."""
        image = self.image
        has_lost_records = any(step.name == "ToTensor" for step in self.steps) and self.list_steps(StepKind.GEOMETRY)
        is_repeatable = self._loader and not self.list_steps(StepKind.RANDOM, StepKind.UNKNOWN)
        if has_lost_records and is_repeatable and FILENAME_KEY in self.meta:
            steps = [step for step in self._steps_since_loader if step.name != "ToTensor"]
            image = run_steps(steps, self._reload_image(), self.key)
        records = getattr(image, "applied_operations", ())
        return [record for record in records if classify_name(str(record.get("class"))) is not StepKind.NEUTRAL]

    def list_steps(self, *kinds: StepKind) -> list[Step]:
        return [step for step in self.steps if step.kind in kinds]

    def describe_changes(self) -> str:
        """Name the transforms that may have changed the image, as far as they are known."""
        names = [step.name for step in self.steps if step.kind is not StepKind.NEUTRAL]
        names = names or [str(record.get("class")) for record in self.operations]
        return ", ".join(names) or "a step outside this Compose"

    def check_is_not_random(self) -> None:
        """Reject a random step even if it left this image as it was, so that a pipeline fails on its first image."""
        names = [step.name for step in self.list_steps(StepKind.RANDOM)]
        if self._loader is None:  # otherwise the steps are complete, and `OneOf` records itself in every entry
            recorded_names = [str(record.get("class")) for record in self.operations]
            names += [name for name in recorded_names if classify_name(name) is StepKind.RANDOM]
        if names:
            raise PPEError(
                f"The image was changed before encryption by {names[0]}, which is random. {_COPIES_REASON} "
                "Put random transforms after the encryption."
            )

    def check_steps_are_allowed(self) -> None:
        """Reject everything but deterministic steps that give one output for each image."""
        self.check_is_not_random()
        if self.is_unchanged:
            return
        if unknown_steps := self.list_steps(StepKind.UNKNOWN):
            raise PPEError(
                f"The image was changed before encryption by {unknown_steps[0].name}, which is not known to be "
                f"deterministic, to give one output for each image and to leave it sharp. {_COPIES_REASON} "
                "Use MONAI's own intensity, resize, crop and pad transforms, or put this step after the encryption."
            )
        has_known_input = self._loader or self._redaction or (self._is_bare_array and not self.is_redacted)
        has_changing_step = any(step.kind is not StepKind.NEUTRAL for step in self.steps)
        if not has_known_input or not has_changing_step or _PATCH_META_KEYS & self.meta.keys():
            raise PPEError(
                f"The image was changed before encryption by {self.describe_changes()}, and its steps cannot be "
                f"verified. {_COPIES_REASON} Put the loader, RedactText, the other steps and the encryption in one "
                "Compose, with no patch transform."
            )

    def find_orientation(self) -> tuple[int, bool]:
        """Return the orientation that turns a changed or redacted image upright, and whether it loaded as displayed.

        The user's flips and rotations are kept, unless they turn the image upright themselves.
        """
        if not is_from_monai_reader(self.image):
            return 0, True
        if ORIENTATION_KEY in self.meta and not self.list_steps(StepKind.AXES):
            orientation, is_as_displayed = self.meta[ORIENTATION_KEY], self.meta[IS_AS_DISPLAYED_KEY]
        else:
            orientation, is_as_displayed = self._inspect_reloaded(StepKind.AXES)
        if self._loader and self.list_steps(StepKind.FLIP):
            remaining_orientation, _ = self._inspect_reloaded(StepKind.AXES, StepKind.FLIP)
            orientation = orientation if remaining_orientation else 0
        return orientation, is_as_displayed

    def _inspect_reloaded(self, *kinds: StepKind) -> tuple[int, bool]:
        """Load the file again, and repeat the steps of `kinds` and those that they depend on for their shape."""
        image = self._reload_image()
        if any(step.kind in kinds for step in self._steps_since_loader):
            repeated_kinds = (*kinds, StepKind.REDACTION)
            steps = [
                step
                for step in self._steps_since_loader
                if step.kind in repeated_kinds or step.name in _SHAPE_STEP_NAMES
            ]
            image = run_steps(steps, image, self.key)
        loaded = inspect_loaded_image(image)
        if loaded.is_substituted and not self.is_redacted:
            raise PPEError(
                f"{self.meta[FILENAME_KEY]} has a palette or another encoding, so MONAI's reader did not return gray "
                "levels or RGB; load it with ViewerReader, or put RedactText straight after the loader."
            )
        return loaded.orientation, self.meta.get(IS_AS_DISPLAYED_KEY, loaded.displayed is None)

    def _reload_image(self) -> Any:
        return _drop_meta_dict(self._get_loader()(get_source_path(self.image)))

    def _get_loader(self) -> LoadImage:
        """Return the array form of the `Compose`'s loader, or else MONAI's default one."""
        if self._loader is None:
            return LoadImage()
        return getattr(self._loader.transform, "_loader", self._loader.transform)

    def _check_has_metadata(self) -> None:
        if self._loader is None or FILENAME_KEY in self.meta:
            return
        if not isinstance(self._get_loader().readers[-1], ViewerReader):
            raise PPEError(
                f"The image has lost {FILENAME_KEY} from its metadata, so its orientation is unknown; remove ToNumpy, "
                "track_meta=False and prune_meta_pattern ahead of this transform, or load it with ViewerReader."
            )

    def _is_proven_unchanged(self) -> bool:
        neutral_kinds = {StepKind.NEUTRAL, StepKind.AXES} if is_from_monai_reader(self.image) else {StepKind.NEUTRAL}
        has_only_neutral_steps = all(step.kind in neutral_kinds for step in self.steps)
        if has_only_neutral_steps and (self._loader or self._redaction):
            return True
        if digest := self.meta.get(REDACTED_DIGEST_KEY, self.meta.get(READ_DIGEST_KEY)):
            return digest == compute_pixel_digest(self.values)
        if self._is_bare_array:
            return has_only_neutral_steps and not self.operations and not _PATCH_META_KEYS & self.meta.keys()
        if self.list_steps(StepKind.INTENSITY, StepKind.GEOMETRY, StepKind.FLIP, StepKind.RANDOM):
            return False
        has_moved = any(classify_name(str(record.get("class"))) not in neutral_kinds for record in self.operations)
        return FILENAME_KEY in self.meta and not has_moved and self._is_equal_to_file()

    def _is_equal_to_file(self) -> bool:
        """Whether some reader returns these values from the file, in some orientation."""
        loader = self._get_loader()
        path = get_source_path(self.image)
        for reader in reversed(loader.readers):
            with contextlib.suppress(Exception):  # each reader fails in its own way on another's format
                stored = to_channel_first(_drop_meta_dict(loader(path, reader)))
                views = (apply_orientation(stored, orientation) for orientation in range(ORIENTATION_COUNT))
                if any(np.array_equal(view, self.values.astype(stored.dtype), equal_nan=True) for view in views):
                    return True
        return False


def _split_at_last(steps: list[Step], kind: StepKind) -> tuple[Step | None, list[Step]]:
    """Return the last step of `kind`, and the steps after it."""
    for index in reversed(range(len(steps))):
        if steps[index].kind is kind:
            return steps[index], steps[index + 1 :]
    return None, steps


def _drop_custom_loader(steps: list[Step]) -> list[Step]:
    """Custom functions at the start of a `Compose` produce a bare array, whose origin the user must check."""
    for index, step in enumerate(steps):
        is_monai_class = type(step.transform).__module__.startswith("monai.")
        if step.kind is not StepKind.UNKNOWN or (is_monai_class and step.name not in ("Lambda", "Lambdad")):
            return steps[index:]
    return []


def _drop_meta_dict(loaded: Any) -> Any:
    """With `image_only=False`, `LoadImage` returns the metadata too."""
    return loaded[0] if isinstance(loaded, tuple) else loaded
