"""The one loop that drives every engine, and the judgement of how a run ended."""
