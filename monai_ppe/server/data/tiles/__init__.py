"""Keyless summaries of the tiles in each zone, which ZoneNet and the canonical layout share."""
