"""What the user asks for: on the command line, in Python, or in a file."""
