"""Coverage and cost of text redaction, and what it leaves to a name-guessing attack."""
