"""Fast forms: code for one kind of plan, which gives the q of the general engine in less time."""
