"""The contracts of agents and recorders, the one step, and the loop that repeats it."""
