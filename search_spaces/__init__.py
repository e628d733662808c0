"""The preset search spaces."""
