"""The worker that builds a message, asks statd for permission, and speaks SMTP."""
