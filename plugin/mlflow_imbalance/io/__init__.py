"""Reads tables in the file formats that users save them in, and writes predictions as CSV."""
