"""Checks and fingerprints the user's code, and takes it to the workers."""
