"""Forward-backward."""
