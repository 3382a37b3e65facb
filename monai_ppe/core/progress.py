"""The package's logger, and progress bars that follow its level."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from functools import cache

_LOG_INTERVAL_SECONDS = 30

logger = logging.getLogger("monai_ppe")
logger.addHandler(logging.NullHandler())  # otherwise `logging` prints warnings when the program configures no handler


def track_progress[Item](
    items: Iterable[Item], description: str, *, total: int | None = None, unit: str = "steps"
) -> Iterator[Item]:
    """Yield `items`, with a bar if standard error is a terminal and `logger` takes INFO, and with DEBUG messages."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    is_hidden = None if logger.isEnabledFor(logging.INFO) else True  # with None, tqdm checks for a terminal
    start_time = last_log_time = time.monotonic()
    logger.debug("%s: started on %s %s", description, total, unit)
    progress_bar = _get_progress_bar_class()(items, description, total, leave=False, unit=f" {unit}", disable=is_hidden)
    for done_count, item in enumerate(progress_bar, 1):
        yield item
        if time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            logger.debug("%s: %d of %s %s", description, done_count, total, unit)
            last_log_time = time.monotonic()
    logger.debug("%s: finished in %.1f s", description, time.monotonic() - start_time)


@cache
def _get_progress_bar_class() -> type:
    from tqdm import tqdm  # every command imports `logger`, and `--help` should not wait for this

    class ProgressBar(tqdm):
        pass

    # tqdm's own lock is a semaphore, which a worker or a scheduler's task would leak with a warning.
    ProgressBar.set_lock(threading.RLock())
    return ProgressBar
