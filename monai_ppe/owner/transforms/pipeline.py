"""List the steps that precede a transform in the `Compose` that is calling it.

An image's `applied_operations` omit every intensity transform, random or not, and `ToNumpy` drops them. So the steps
are read from the `Compose` itself. MONAI passes a transform no reference to its caller, so it is found on the call
stack, which needs no patching and works in any thread or worker process.
"""

import inspect
from collections.abc import Hashable, Iterator
from typing import Any

from monai.transforms import Compose, OneOf, RandomOrder, SomeOf

from monai_ppe.owner.transforms.steps import LocatableTransform, Step, classify_step, get_locatable_transform

_RANDOM_CONTAINERS = (OneOf, SomeOf, RandomOrder)


def list_preceding_steps(target: LocatableTransform, key: Hashable | None) -> list[Step]:
    """Return the steps ahead of `target` that affect the entry `key`, in order. Outside a `Compose` there are none."""
    for compose in reversed(list(_iter_running_composes())):
        if _has_transform(compose, target):
            return list(_iter_steps_before(compose, target, key))
    return []


def iter_leaf_transforms(transform: Any) -> Iterator[Any]:
    """Yield `transform`, or all the transforms in it if it is a `Compose` of any kind."""
    if isinstance(transform, Compose):
        for child in transform.transforms:
            yield from iter_leaf_transforms(child)
    else:
        yield transform


def _iter_running_composes() -> Iterator[Compose]:
    """Innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "__call__" and isinstance(caller := frame.f_locals.get("self"), Compose):
            yield caller
        frame = frame.f_back


def _has_transform(container: Any, target: LocatableTransform) -> bool:
    return any(get_locatable_transform(step) is target for step in iter_leaf_transforms(container))


def _iter_steps_before(compose: Compose, target: LocatableTransform, key: Hashable | None) -> Iterator[Step]:
    for child in compose.transforms:
        if not _has_transform(child, target):
            yield from _iter_steps(child, key)
            continue
        if isinstance(child, Compose):
            yield from _iter_steps_before(child, target, key)
        break
    if isinstance(compose, _RANDOM_CONTAINERS) and (step := classify_step(compose, key)):
        yield step


def _iter_steps(transform: Any, key: Hashable | None) -> Iterator[Step]:
    """A random container is one step, if anything in it affects `key`."""
    if isinstance(transform, Compose):
        steps = [step for child in transform.transforms for step in _iter_steps(child, key)]
        if not steps or not isinstance(transform, _RANDOM_CONTAINERS):
            yield from steps
            return
    if step := classify_step(transform, key):
        yield step
