"""Presents results as charts, terminal text and an HTML report."""
