"""Image readers, compared with reference implementations."""
