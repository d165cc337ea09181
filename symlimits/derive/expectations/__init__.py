"""Rules that write an expectation under q in the arrays that q is held in."""
