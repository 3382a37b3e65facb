"""Decides which epochs are validated, and runs the validator after them."""

from collections.abc import Callable

from ignite.engine import Events
from monai.engines import SupervisedEvaluator, SupervisedTrainer

from monai_ppe.core.errors import PPEError


class ValidationSchedule:
    """An Ignite event filter that accepts every `interval`-th epoch, and always the last epoch.

    Args:
        interval: epochs between validations.

    Raises:
        PPEError: `interval` is not a positive integer.
    """

    def __init__(self, interval: int = 1) -> None:
        if type(interval) is not int or interval < 1:
            raise PPEError(f"val_interval must be a positive integer, not {interval!r}.")
        self.interval = interval

    def __call__(self, engine: SupervisedTrainer, epoch: int) -> bool:
        return epoch % self.interval == 0 or epoch == engine.state.max_epochs

    def add_handler(self, engine: SupervisedTrainer, handler: Callable[[SupervisedTrainer], None]) -> None:
        """Make the trainer `engine` call `handler` at the end of each scheduled epoch."""
        engine.add_event_handler(Events.EPOCH_COMPLETED(event_filter=self), handler)


class ScheduledValidationHandler:
    """Runs the validator after each scheduled epoch. MONAI's `ValidationHandler` can skip the last epoch.

    Args:
        validator: the validation engine.
        schedule: the epochs to validate.
    """

    def __init__(self, validator: SupervisedEvaluator, schedule: ValidationSchedule) -> None:
        self.validator = validator
        self.schedule = schedule

    def attach(self, engine: SupervisedTrainer) -> None:
        self.schedule.add_handler(engine, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        self.validator.run(engine.state.epoch)
