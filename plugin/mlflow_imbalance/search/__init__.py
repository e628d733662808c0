"""Runs a study: proposes, fits, cross-validates and blends trials, and builds the final model."""
