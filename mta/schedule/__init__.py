"""Which mail goes next."""
