"""Turns probabilities into decisions, using costs, constraints and thresholds."""
