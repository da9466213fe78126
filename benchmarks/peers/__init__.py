"""Other libraries' code, raced against an export. Each side runs in a process of its own."""
