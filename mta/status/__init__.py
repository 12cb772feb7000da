"""Why mail waits, and when it will have left."""
