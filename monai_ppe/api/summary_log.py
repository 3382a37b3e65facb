"""Log the summary of a finished job."""

from collections.abc import Iterable, Sequence

from monai_ppe.core.progress import logger

_MAX_PROBLEM_WARNINGS = 20


def log_summary(lines: Iterable[str], warnings: Iterable[str] = (), problems: Sequence[str] = ()) -> None:
    """`lines` are INFO, and the rest WARNING. Problems past the first `_MAX_PROBLEM_WARNINGS` are DEBUG."""
    for problem in problems[:_MAX_PROBLEM_WARNINGS]:
        logger.warning(problem)
    if remaining_problems := problems[_MAX_PROBLEM_WARNINGS:]:
        logger.warning("... and %d more.", len(remaining_problems))
    for problem in remaining_problems:
        logger.debug(problem)
    for line in lines:
        logger.info(line)
    for warning in warnings:
        logger.warning("Warning: %s", warning)
