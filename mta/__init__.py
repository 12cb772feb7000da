"""The daemon that accepts mail, picks what is due, and decides what becomes of a failure."""
