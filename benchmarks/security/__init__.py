"""What the ciphers leak."""
