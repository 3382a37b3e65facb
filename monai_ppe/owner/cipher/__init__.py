"""Perceptual encryption of pixel arrays: keys, keystreams, plans, schemes and the engine."""
