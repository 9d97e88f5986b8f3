"""The search among other methods' options."""
