"""Handlers for MONAI's `SupervisedTrainer` and `SupervisedEvaluator`. The bundles' configs wire them in."""
