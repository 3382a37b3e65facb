"""The jigsaw solver and its metrics, for the export's self-check and the audit."""
