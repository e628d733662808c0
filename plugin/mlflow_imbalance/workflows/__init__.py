"""Implements each command, for the command line and the Python interface alike."""
