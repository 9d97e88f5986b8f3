"""Computes the shards."""
