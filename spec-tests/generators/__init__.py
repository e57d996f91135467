"""Programs that write cases and models. The TOML files here say what each needs and where it writes."""
