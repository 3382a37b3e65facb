"""A memory-mapped cache for the features that do not fit in `cache_gb`.

Its file has no name. So ranks cannot collide, a resumed run cannot read stale data, and the operating system frees
the space when the process ends, even if it is killed.
"""

import logging
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import torch

_MIN_RESERVED_BYTES = 4 * 2**30  # for the run's checkpoints
_MAX_FREE_SPACE_FRACTION = 0.5

logger = logging.getLogger(__name__)


def write_disk_cache(chunks: Iterable[torch.Tensor], directory: Path, required_bytes: int = 0) -> torch.Tensor | None:
    """Concatenate the leading chunks that fit in a temporary file. It leaves half of the free space, at least 4 GiB.

    Args:
        chunks: tensors of one dtype, whose shapes differ only in the first axis.
        directory: where to create the file. It is created if necessary.
        required_bytes: no chunk is read unless this many bytes fit.

    Returns:
        A CPU tensor that maps the file, or None if nothing fits or the file cannot be written.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        return _write_chunks(chunks, directory, required_bytes)
    except OSError as error:  # such as a quota, which the free space does not show
        _log_incomplete_cache(directory, error.strerror)
        return None


def _write_chunks(chunks: Iterable[torch.Tensor], directory: Path, required_bytes: int) -> torch.Tensor | None:
    free_bytes = shutil.disk_usage(directory).free
    reserved_bytes = max(_MIN_RESERVED_BYTES, (1 - _MAX_FREE_SPACE_FRACTION) * free_bytes)
    shortage = f"{reserved_bytes / 2**30:.1f} GiB must stay free"
    if free_bytes - required_bytes < reserved_bytes:
        _log_incomplete_cache(directory, shortage)
        return None

    # On a full disk, `write` raises an exception, whereas writing to a memory map would raise SIGBUS.
    with tempfile.TemporaryFile(dir=directory) as file:
        for chunk in chunks:
            if shutil.disk_usage(directory).free - chunk.nbytes < reserved_bytes:  # other ranks write too
                _log_incomplete_cache(directory, shortage)
                break
            file.write(chunk.cpu().contiguous().numpy().data)
        if file.tell() == 0:
            return None
        file.flush()
        os.fsync(file.fileno())  # a network file system may report a full disk only now
        mapping = mmap.mmap(file.fileno(), 0)
    return torch.frombuffer(mapping, dtype=chunk.dtype).view(-1, *chunk.shape[1:])


def _log_incomplete_cache(directory: Path, cause: str | None) -> None:
    logger.warning(
        f"cache_dir {directory} cannot hold all the features ({cause}), so they are extracted again in every epoch; "
        "raise cache_gb, or choose another cache_dir."
    )
