"""The result of an audit."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from monai_ppe.core.job_result import JobResult

JSON_REPORT = "report.json"
HTML_REPORT = "report.html"


@dataclass(frozen=True, kw_only=True)
class AuditReport(JobResult):
    """The verdict on one export, and the evidence for it.

    Attributes:
        verdict: `"recovered"` if an attack exceeded a limit, and otherwise `"not recovered"`.
        reason: a sentence that explains the verdict.
        successful_attacks: the names of the attacks that exceeded a limit.
        remediation: how to export instead, or None if nothing was recovered.
        revealed: a sentence for each leak, whatever the verdict.
        failed_controls: the attacks that did not break their positive control, and so prove little by failing.
        html_path: the report with images, which is private.
        json_path: the report as JSON.
        details: the content of `json_path`, with every attack's scores.
    """

    verdict: Literal["recovered", "not recovered"]
    reason: str
    successful_attacks: tuple[str, ...]
    remediation: str | None
    revealed: tuple[str, ...]
    failed_controls: tuple[str, ...]
    html_path: Path
    json_path: Path
    details: dict[str, Any] = field(repr=False)

    @property
    def is_recovered(self) -> bool:
        """Whether the verdict is `"recovered"`."""
        return self.verdict == "recovered"

    @classmethod
    def from_dict(cls, details: dict[str, Any], output_directory: Path) -> Self:
        """Build the result from the content of `report.json`.

        Args:
            details: that content.
            output_directory: the directory of the report's files.

        Returns:
            The result.
        """
        return cls(
            verdict=details["verdict"],
            reason=details["reason"],
            successful_attacks=tuple(details["recovered_by"]),
            remediation=details["way_out"],
            revealed=tuple(details["revealed"]),
            failed_controls=tuple(details.get("failed_controls", ())),
            html_path=output_directory / HTML_REPORT,
            json_path=output_directory / JSON_REPORT,
            details=details,
        )
