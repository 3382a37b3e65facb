"""The untrusted side: data, networks and training. Nothing here takes a key."""
