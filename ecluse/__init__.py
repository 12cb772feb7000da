"""What two daemons must agree on."""
