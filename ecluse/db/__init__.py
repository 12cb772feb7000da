"""PostgreSQL: connections, migrations and the queue."""
