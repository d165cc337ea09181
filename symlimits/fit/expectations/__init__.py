"""How an engine hands over q, and the rules that take expectations under it."""
