"""statd's decisions, with no I/O and no clock. core.Engine is the way in."""
