"""Find deliveries, act on them as an operator asks, and erase an address. No mail in flight passes here."""
