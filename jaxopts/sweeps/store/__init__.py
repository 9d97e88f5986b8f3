"""The result folder, and its Dataset."""
