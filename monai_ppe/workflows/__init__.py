"""The workflows that use both `owner` and `server`."""
