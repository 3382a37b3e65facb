"""A NIfTI image may be two files: NAME.hdr and NAME.img, either of them gzipped."""

from pathlib import Path


def find_header_file(source: Path | str | bytes) -> Path | None:
    """If `source` is the .img file of a pair, return its .hdr file."""
    return _find_paired_file(source, ".img", ".hdr")


def find_pixel_file(source: Path | str | bytes) -> Path | None:
    """If `source` is the .hdr file of a pair, return its .img file."""
    return _find_paired_file(source, ".hdr", ".img")


def _find_paired_file(source: Path | str | bytes, own_suffix: str, paired_suffix: str) -> Path | None:
    if isinstance(source, bytes):
        return None
    path = str(source).removesuffix(".gz")
    if not path.lower().endswith(own_suffix):
        return None
    stem = path[: -len(own_suffix)]
    suffixes = (paired_suffix, paired_suffix.upper(), f"{paired_suffix}.gz")
    candidates = (Path(stem + suffix) for suffix in suffixes)
    return next((candidate for candidate in candidates if candidate.is_file()), None)
