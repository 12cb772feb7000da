"""What remote servers mean."""
