"""Who gets a slot or a token, and when. No I/O and no clock."""
