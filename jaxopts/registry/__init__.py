"""What a spec or a command can name, and the checks on users' own code."""
