"""The ecluse command."""
