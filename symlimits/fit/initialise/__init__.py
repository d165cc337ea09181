"""Starting values for any network."""
