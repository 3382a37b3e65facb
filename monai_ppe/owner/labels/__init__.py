"""Label tables, row matching, patient groups and splits."""
