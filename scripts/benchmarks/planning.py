"""`jo.solve` with its defaults, beside the best method of quantecon and of mdpsolver.

Each method gets the loosest tolerance, in steps of ten, at which it is as near the exact values as
`jo.solve` is. The peers' models are built beforehand. Times are those of the CPU, in float64.
"""

import functools
import itertools
import multiprocessing
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import mdpsolver
import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse
from scipy.sparse import linalg

import jaxopts as jo

jax.config.update("jax_enable_x64", True)
warnings.filterwarnings("ignore", "os.fork")  # the children don't use JAX

ROUNDS, PATIENCE, LEAST_ERROR = 3, 10.0, 1e-9

Solver = Callable[[], np.ndarray]
Method = Callable[[float], Solver]
"""Sets up one solution, to a tolerance."""


def random(states: int = 30_000, actions: int = 5, outcomes: int = 20) -> jo.MDP:
    """Each action leads to a few states anywhere."""
    rng, shape = np.random.default_rng(0), (states, actions, outcomes)
    return jo.MDP(
        successors=rng.integers(states, size=shape),
        probabilities=rng.dirichlet(np.ones(outcomes), shape[:2]),
        rewards=np.broadcast_to(rng.random((states, actions, 1)), shape),
        discount=0.99,
    )


def dense(states: int = 1000, actions: int = 4) -> jo.MDP:
    """Every transition is possible."""
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.ones(states), (states, actions))
    return jo.MDP.from_dense(transitions, rng.random((states, actions)), 0.99)


def grid() -> jo.MDP:
    """The goal is in the far corner."""
    return jo.domains.open_grid(200, 200, slip="sideways", goal_reward=-1).task(discount=0.99)


def rooms() -> jo.MDP:
    """25 rooms of 100 cells."""
    return jo.domains.rooms(5, 10).task(discount=0.999)


def queue(places: int = 5000) -> jo.MDP:
    """Each waiting customer costs 1 a step, and faster service costs more."""
    length, service = np.arange(places)[:, None, None], np.array([[0.2], [0.4], [0.6]])
    successors, probabilities, rewards = np.broadcast_arrays(
        (length + np.array([-1, 0, 1])).clip(0, places - 1),
        np.hstack([service, 0.65 - service, np.full((3, 1), 0.35)]),
        -length - 60 * service**3,
    )
    return jo.MDP(
        successors=successors, probabilities=probabilities, rewards=rewards, discount=0.99
    )


class Matrices(NamedTuple):
    """A task as `rewards` [S, A] and `moves` [S·A, S], in which the goal loops for ever."""

    rewards: np.ndarray
    moves: sparse.csr_matrix
    discount: float

    @classmethod
    def of(cls, mdp: jo.MDP) -> "Matrices":
        """Converts a task."""
        states, actions, outcomes = mdp.successors.shape
        at_goal = np.asarray(mdp.terminates).all(axis=(1, 2), keepdims=True)
        successors = np.where(at_goal, np.arange(states)[:, None, None], mdp.successors)
        places = np.arange(states * actions).repeat(outcomes), successors.ravel()
        moves = sparse.csr_matrix((np.ravel(mdp.probabilities), places))
        return cls(np.array((mdp.probabilities * mdp.rewards).sum(-1)), moves, float(mdp.discount))

    def exact(self, values: np.ndarray) -> np.ndarray:
        """Policy iteration from nearby values, until Bellman's equation holds but for rounding."""
        states, actions = self.rewards.shape
        while True:
            q = self.rewards + self.discount * (self.moves @ values).reshape(states, actions)
            residual = q.max(axis=1) - values
            if abs(residual).max() <= 4e-15 * abs(values).max():
                return values
            chain = self.moves[np.arange(states) * actions + q.argmax(axis=1)]
            system = sparse.eye(states) - self.discount * chain
            if chain.nnz < 10 * states:
                values = values + linalg.spsolve(system.tocsc(), residual)
            else:  # its factors would be dense
                values = values + linalg.gmres(system, residual, rtol=1e-8)[0]


def quantecon_methods(task: Matrices) -> Iterator[tuple[str, Method]]:
    """Its policy iteration can circle among tied policies, so that is cut off."""
    states, actions = task.rewards.shape
    if task.moves.nnz == states * actions * states:
        peer = DiscreteDP(
            task.rewards, task.moves.toarray().reshape(states, -1, states), task.discount
        )
    else:
        pairs = np.divmod(np.arange(states * actions), actions)
        peer = DiscreteDP(task.rewards.ravel(), task.moves, task.discount, *pairs)

    def set_up(name: str, most: int, tolerance: float) -> Solver:
        return lambda: peer.solve(name, epsilon=tolerance, max_iter=most).v

    for name in ("mpi", "vi"):
        peer.solve(name, max_iter=2)  # numba compiles
    for name, most in (("mpi", 10**5), ("pi", 30), ("vi", 10**5)):
        yield name, functools.partial(set_up, name, most)


def mdpsolver_methods(task: Matrices) -> Iterator[tuple[str, Method]]:
    """A model would start from its last solution, so each is used once."""

    def nested(entries: np.ndarray) -> list:
        rows = [row.tolist() for row in np.split(entries, task.moves.indptr[1:-1])]
        return [
            rows[n : n + task.rewards.shape[1]] for n in range(0, len(rows), task.rewards.shape[1])
        ]

    chances, columns = nested(task.moves.data), nested(task.moves.indices)

    def set_up(name: str, update: str, tolerance: float) -> Solver:
        model = mdpsolver.model()
        model.mdp(
            task.discount, task.rewards.tolist(), tranMatProbs=chances, tranMatColumns=columns
        )

        def solver() -> np.ndarray:
            model.solve(
                name, tolerance, update, SORrelaxation=1.1, makeFinalCheck=False, parallel=False
            )
            return np.array(model.getValueVector())

        return solver

    for update, name in itertools.product(("standard", "gs", "sor"), ("vi", "mpi", "pi")):
        yield f"{name}, {update}", functools.partial(set_up, name, update)


def seconds(solver: Solver) -> float:
    """The time of one call."""
    start = time.process_time()
    solver()
    return time.process_time() - start


def trial(solver: Solver, exact: np.ndarray, limit: float) -> tuple[float, float] | None:
    """The time and the error of a call in a child process, or None if it is past a time limit."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def call() -> None:
        signal.setitimer(signal.ITIMER_PROF, limit)
        start, values = time.process_time(), solver()
        results.put((time.process_time() - start, abs(values - exact).max()))

    child = context.Process(target=call)
    child.start()
    child.join()
    return None if results.empty() else results.get()


def fastest(
    methods: Iterator[tuple[str, Method]], exact: np.ndarray, error: float
) -> dict[str, Callable[[], Solver]]:
    """The methods that reach an error in at most twice the time of the fastest."""
    found, limit = {}, PATIENCE
    for name, method in methods:
        for tolerance in error * 10.0 ** np.arange(3, -3, -1):
            if not (result := trial(method(tolerance), exact, limit)):
                break
            if result[1] <= error:
                found[name] = result[0], functools.partial(method, tolerance)
                limit = min(limit, 2 * result[0])
                break
    return {name: set_up for name, (taken, set_up) in found.items() if taken <= limit}


def compare(name: str, mdp: jo.MDP) -> None:
    """Prints a row of the table. The contenders take turns, and each counts its best time."""

    def ours() -> np.ndarray:
        return np.asarray(jax.block_until_ready(jo.solve(mdp)).values)

    task = Matrices.of(mdp)
    exact = task.exact(ours())
    error = max(abs(ours() - exact).max(), LEAST_ERROR)
    peers = [
        fastest(methods(task), exact, error) for methods in (quantecon_methods, mdpsolver_methods)
    ]
    contenders = {"ours": lambda: ours} | peers[0] | peers[1]
    laps = [{key: seconds(set_up()) for key, set_up in contenders.items()} for _ in range(ROUNDS)]
    best = {key: min(lap[key] for lap in laps) for key in contenders}
    row = f"{name:8}{error:8.0e}{best['ours'] * 1e3:12.1f}"
    for winner in (min(methods, key=best.__getitem__) for methods in peers):
        row += f"{winner:>16}{best[winner] * 1e3:9.1f}{best[winner] / best['ours']:7.2f}"
    print(row, flush=True)


print("\nPlanning on one core, in float64")
print(f"{'':8}{'error':>8}{'jaxopts ms':>12}", end="")
print(
    "".join(f"{peer:>16}{'ms':>9}{'ratio':>7}" for peer in ("quantecon", "mdpsolver")), flush=True
)
for problem in (random, dense, grid, rooms, queue):
    if problem.__name__ in sys.argv or len(sys.argv) == 1:
        compare(problem.__name__, problem())
