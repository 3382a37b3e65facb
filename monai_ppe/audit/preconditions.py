"""Preconditions of attacks. The report lists an attack whose precondition fails under `not_tried`, with the reason."""

from collections.abc import Iterator
from contextlib import contextmanager

from monai_ppe.audit.sample import AuditSample


class AttackNotApplicableError(Exception):
    """The attack does not apply to this export. The message is the reason."""


@contextmanager
def record_skip(skip_reasons: dict[str, str], attack_name: str) -> Iterator[None]:
    """Store the reason in `skip_reasons`, if the block's attack does not apply."""
    try:
        yield
    except AttackNotApplicableError as error:
        skip_reasons[attack_name] = str(error)


def require_condition(condition: object, reason: str) -> None:
    if not condition:
        raise AttackNotApplicableError(reason)


def require_multiple_images(sample: AuditSample) -> None:
    require_condition(len(sample.ids) > 1, "the export has one image")


def require_intact_tiles(sample: AuditSample) -> None:
    has_intact_tiles = not sample.traits.shuffles_inside and not sample.traits.negates
    require_condition(has_intact_tiles, "the attack requires intact tiles that are not negated")


def require_solvable_puzzle(sample: AuditSample) -> None:
    require_condition(sample.traits.moves_blocks, "this scheme moves no blocks")
    require_condition(not sample.traits.shuffles_inside, "this scheme shuffles the values inside a block")
    require_condition(sample.traits.block_size > 1, "single pixels have no edges to compare")


def require_tile_bags(sample: AuditSample) -> None:
    require_solvable_puzzle(sample)
    require_intact_tiles(sample)


def require_public_images(sample: AuditSample) -> None:
    require_condition(len(sample.public_images), "there are no images of other patients to train on; pass --public")
