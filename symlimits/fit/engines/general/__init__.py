"""The engine that runs the EM program of any plan."""
