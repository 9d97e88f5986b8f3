"""Reads a spec into typed values."""
