"""A user's data: reading it, checking it, and handing it out in chunks."""
