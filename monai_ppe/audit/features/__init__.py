"""The audit of a `features` export: one attacker who knows the projection, and one who must recover it."""
