"""An EM program as the source of one standalone numpy module."""
