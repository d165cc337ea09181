"""Helpers that generated code calls. They are read as text, and copied into exported modules."""
