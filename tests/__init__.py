"""A regular package, so that a stray one of this name in site-packages does not hide it."""
