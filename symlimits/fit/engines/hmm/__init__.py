"""The engine for discrete chains."""
