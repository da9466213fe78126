"""Loading, calling and timing modules with IREE's runtime. This code runs in workers only."""
