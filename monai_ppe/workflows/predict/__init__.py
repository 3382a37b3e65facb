"""`monai-ppe predict`: local inference. This file imports nothing, so that `worker` loads without torch."""
