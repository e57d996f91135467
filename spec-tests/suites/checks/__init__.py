"""Checks that are programs. The exit status of each is its verdict."""
