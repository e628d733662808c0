"""Reading tables, column kinds, the target and splits."""
