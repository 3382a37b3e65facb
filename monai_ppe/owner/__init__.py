"""The hospital's side: keys, ciphers, readers and the export."""
