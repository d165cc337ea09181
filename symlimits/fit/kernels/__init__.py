"""Array algorithms that know no model."""
