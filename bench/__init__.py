"""Écluse beside Postfix, on one machine, in one run. docs/performance.md gives the method."""
