"""MONAI transforms that read, encrypt and decrypt images."""
