"""How an engine hands over q, and the statistics that are measured on it."""
