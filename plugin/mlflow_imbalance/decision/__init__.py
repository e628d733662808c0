"""Costs, limits and thresholds: from probabilities to a rule."""
