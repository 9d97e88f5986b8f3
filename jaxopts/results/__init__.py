"""A Dataset's numbers: summaries, intervals and differences."""
