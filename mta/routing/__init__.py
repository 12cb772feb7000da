"""From a recipient domain to a path."""
