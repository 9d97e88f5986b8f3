"""What several discovery methods are made of."""
