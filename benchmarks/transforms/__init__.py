"""Measurements behind the rules of the MONAI transforms."""
