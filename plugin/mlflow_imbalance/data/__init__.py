"""Turns a table into training data: column types, the target, checks and splits."""
