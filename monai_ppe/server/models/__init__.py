"""The classifier, its networks and its checkpoints."""
