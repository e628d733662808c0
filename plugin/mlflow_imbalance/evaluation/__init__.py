"""Metrics, curves and intervals: numbers only."""
