"""Compiles the program of one run into machine code that takes many runs at once, in vector lanes.

It knows nothing of MDPs. `primitive.compiled` is the way in.
"""
