"""What networks learn from ciphertext, and their plaintext baselines."""
