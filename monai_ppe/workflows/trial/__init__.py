"""`monai-ppe trial`: accuracy and leakage by setting. This file imports nothing, so workers load without torch."""
