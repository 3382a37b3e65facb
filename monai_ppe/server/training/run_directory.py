"""The output directory of one training run, and its history."""

import json
from pathlib import Path
from typing import Any

from monai_ppe.core.errors import PPEError
from monai_ppe.core.files import atomic_write

EpochRecord = dict[str, Any]


class RunDirectory:
    """The paths of a run's files, and the metrics of each validated epoch. `last.pt` exists until the run finishes.

    Args:
        output_dir: the directory.
        keep_within: the last epoch whose validation loss is within this fraction of the lowest is selected. The loss
            is noisy while the learning rate is high, so its minimum may be an outlier in an early epoch.

    Raises:
        PPEError: `keep_within` is negative, or training would overwrite the results in `output_dir`.
    """

    def __init__(self, output_dir: str | Path | None, keep_within: float = 0.0) -> None:
        if keep_within < 0:
            raise PPEError(f"keep_within must be a fraction of the validation loss, such as 0.02, not {keep_within}.")
        self.keep_within = keep_within
        self.path = Path(str(output_dir))
        self.model_path = self.path / "model.pt"
        self.last_path = self.path / "last.pt"
        self.state_dict_path = self.path / "models" / "model.pt"
        self.history_path = self.path / "history.json"
        self.history: list[EpochRecord] = []
        for path in (self.model_path, self.state_dict_path, self.history_path):
            if path.exists() and not self.last_path.exists():
                raise PPEError(
                    f"{self.path} contains {path.relative_to(self.path)} of a finished run; "
                    "choose another --output_dir, or delete that run."
                )

    @property
    def best_epoch(self) -> EpochRecord:
        """The record of the first epoch with the lowest validation loss."""
        return min(self.history, key=lambda record: record["val_loss"])

    @property
    def selected_epoch(self) -> EpochRecord:
        """The record of the epoch that `model.pt` holds."""
        max_loss = self.best_epoch["val_loss"] * (1 + self.keep_within)
        return next(record for record in reversed(self.history) if record["val_loss"] <= max_loss)

    def write_history(self) -> None:
        """Write `history.json` atomically."""
        with atomic_write(self.history_path) as file:
            json.dump(self.history, file, indent=1)
