"""What a fit and an audit give back, and its file format."""
