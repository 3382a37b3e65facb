"""The settings that were measured against the privacy limits, and so may be used for private data."""

from typing import NamedTuple

DEFAULT_SCHEME = "tiles"
FEATURES_SCHEME = "features"
DEFAULT_SIZE = 224
TILE_SIZE = 2
MAX_ZONES = 8
MIN_ZONE_SIZE = 16  # px
MAX_FEATURE_ZONES = 2
MAX_COMPONENT_COUNT = 784
MAX_GRAY_COMPONENT_COUNT = 64  # with more, gradient descent exceeds the perceptual limit on X-rays


class _BitLimit(NamedTuple):
    """The maximum visible bits for a zone and an image of at least these sizes, in pixels."""

    bits: int
    zone_size: int
    image_size: int = 0


# `python -m benchmarks.security.attacks bits` measures each at its smallest sizes. The first match applies.
_GRAY_LIMITS = (_BitLimit(8, 448), _BitLimit(7, 224), _BitLimit(6, 112), _BitLimit(5, 32), _BitLimit(4, 0))
_GRAY_ZONED_LIMITS = (
    _BitLimit(8, 224),
    _BitLimit(7, 112),
    _BitLimit(6, 56),
    _BitLimit(6, 28, image_size=224),
    _BitLimit(5, 32),
    _BitLimit(5, 16, image_size=112),
    _BitLimit(4, 0),
)
_COLOR_LIMITS = (_BitLimit(4, 112), _BitLimit(3, 32), _BitLimit(2, 0))
_COLOR_ZONED_LIMITS = (_BitLimit(4, 56), _BitLimit(4, 32, image_size=224), _BitLimit(3, 16), _BitLimit(2, 0))


def get_max_visible_bits(channels: int, size: int, zones: int) -> int:
    """Return how many high bits may be visible. This is part of the format: decryption uses it as its default.

    The fewer tiles a zone has, the more distinctive each tile's edges are, so the more bits must be masked.
    """
    if channels == 1:
        limits: tuple[_BitLimit, ...] = _GRAY_LIMITS if zones == 1 else _GRAY_ZONED_LIMITS
    else:
        limits = _COLOR_LIMITS if zones == 1 else _COLOR_ZONED_LIMITS
    return next(limit.bits for limit in limits if size // zones >= limit.zone_size and size >= limit.image_size)


def get_max_component_count(has_color: bool) -> int:
    """Return how many components a private projection may have. A volume's windows do not count as color."""
    return MAX_COMPONENT_COUNT if has_color else MAX_GRAY_COMPONENT_COUNT


def find_unapproved_reason(
    *,
    scheme: str,
    block_size: int,
    zones: int,
    visible_bits: int,
    channels: int,
    size: int,
    component_count: int | None = None,
    is_volume: bool = False,
) -> str | None:
    """Return a clause that explains why these settings are not approved for private data, or None if they are."""
    if is_volume and zones > 1:  # in `benchmarks.security.volumes outline`, 2 zones already draw a facial profile
        return f"the slices of a volume with {zones} zones may outline a face, so volumes have no zones"
    if scheme == FEATURES_SCHEME:
        max_count = get_max_component_count(has_color=channels == 3 and not is_volume)
        if component_count is not None and component_count > max_count:
            return f"{component_count} components reveal too much of such images, and the maximum is {max_count}"
        return None
    if scheme != DEFAULT_SCHEME:
        return f"the scheme {scheme} is not known to protect images; only {DEFAULT_SCHEME} and {FEATURES_SCHEME} are"
    if block_size > TILE_SIZE:
        return f"tiles of {block_size} px can be reassembled, and the maximum is {TILE_SIZE} px"
    if zones > MAX_ZONES:
        return f"{zones} zones per axis reveal too much of the image, and the maximum is {MAX_ZONES}"
    if size // zones < MIN_ZONE_SIZE:
        return f"a zone of {size // zones} px reveals too much of the image, and the minimum is {MIN_ZONE_SIZE} px"
    max_bits = get_max_visible_bits(channels, size, zones)
    if visible_bits > max_bits:
        return f"{visible_bits} visible bits allow a shifted-copy attack, and the maximum here is {max_bits}"
    return None
