"""The methods that find options in a family of tasks (Brunskill and Li 2014)."""
