"""Programs that print measurements. A TOML file here runs one, as a suite would."""
