"""Computes metrics, curves and confidence intervals. Nothing here draws or logs them."""
