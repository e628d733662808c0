"""Figures, text and HTML."""
