"""Addresses, stored content, templates and signed links."""
