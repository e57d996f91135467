"""Suites are the TOML files here. `checks` has the steps that the judge cannot do."""
