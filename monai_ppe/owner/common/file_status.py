"""The status of a source file after an export, and its cause."""

import json
import re
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Self

from monai_ppe.core.class_names import normalize_text

_MAX_NAME_LENGTH = 120


class FileStatus(StrEnum):
    FAILED = "failed"
    EXCLUDED = "held back"
    KEPT = "kept"  # an image of an earlier run, which this run would not have exported
    SKIPPED = "skipped"
    EXPORTED = "exported"


@dataclass(frozen=True, slots=True)
class Problem:
    """The reason why a file or an image was not exported normally. The field names are stored in the index.

    Args:
        outcome: the file's status.
        cause: a description that is equal for all files that a summary counts together.
        reason: the cause, with the details of this file.
        remedy: the action to take, unless `reason` includes it.
        withdraws: whether a previously exported image must be removed, because its label or split is no longer valid.
    """

    outcome: FileStatus
    cause: str
    reason: str
    remedy: str = ""
    withdraws: bool = False

    @classmethod
    def from_failure(cls, message: str) -> Self:
        """Messages that differ only in their numbers, or in what they quote from a library, have one cause."""
        cause = re.sub(r"\(.*\)|\d[\d,]*", "", message)
        return cls(FileStatus.FAILED, cause, message)

    @classmethod
    def from_skip_reason(cls, reason: str, remedy: str = "") -> Self:
        return cls(FileStatus.SKIPPED, reason, reason, remedy)

    @classmethod
    def from_json(cls, text: str | None) -> Self | None:
        if text is None:
            return None
        stored = json.loads(text)
        return cls(**stored | {"outcome": FileStatus(stored["outcome"])})

    def format_line(self, example: str, file_count: int = 1) -> str:
        """Format one summary line for the file `example`, and the others with this cause."""
        name = normalize_text(example)
        if len(name) > _MAX_NAME_LENGTH:
            name = "..." + name[-_MAX_NAME_LENGTH:]
        if file_count > 1:
            name = f"{file_count} files, such as {name}"
        reason = normalize_text(self.reason).removesuffix(".")
        return f"{self.outcome}: {name}: {reason}. {self.remedy}".rstrip()

    def to_json(self) -> str:
        return json.dumps(asdict(self))
