"""Reads the suites, makes what they need and runs them, with the standard library alone."""
