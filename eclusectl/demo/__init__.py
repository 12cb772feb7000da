"""The whole system against practice receivers on loopback."""
