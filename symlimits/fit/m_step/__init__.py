"""Running the derived M-step on numbers."""
