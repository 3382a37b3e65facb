"""The `features` scheme: a frozen pretrained encoder, and a secret projection of its pooled features."""
