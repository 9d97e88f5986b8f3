"""SplitMix64 for the numba peers, which is much cheaper there than `np.random`."""

import numba
import numpy as np


def seeds(runs: int) -> np.ndarray:
    """[runs, 1] the first state of each run's generator."""
    return np.random.SeedSequence(0).generate_state(runs, np.uint64)[:, None]


@numba.njit
def uniform(word: np.ndarray) -> float:
    """A number in [0, 1)."""
    word[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (word[0] ^ (word[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@numba.njit
def normals(word: np.ndarray) -> tuple[float, float]:
    """Two standard normal numbers, by Marsaglia's polar method."""
    while True:
        x, y = 2 * uniform(word) - 1, 2 * uniform(word) - 1
        square = x * x + y * y
        if 0 < square < 1:
            scale = np.sqrt(-2 * np.log(square) / square)
            return x * scale, y * scale
