"""Exports, datasets, loaders and augmentation."""
