"""The built-in worlds, each in its own file."""
