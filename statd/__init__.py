"""The daemon that owns the rules and every counter. It never sees a message."""
