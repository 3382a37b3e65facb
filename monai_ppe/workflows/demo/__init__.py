"""`monai-ppe demo`: the workflow from source images to metrics, with one HTML report."""
