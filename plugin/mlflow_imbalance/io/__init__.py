"""File formats: reading tables as users save them, and writing scores."""
