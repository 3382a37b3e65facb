"""Code that both the owner and the server use. No module here handles a secret."""
