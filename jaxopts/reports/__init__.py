"""A result folder's LaTeX table and HTML page."""
