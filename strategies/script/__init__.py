"""What a strategy writes to: handles, transform ops, and the injection of a kernel."""
