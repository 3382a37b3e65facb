"""Attacks take ciphertext and, where documented, public images. None can import the owner's package or a key."""
