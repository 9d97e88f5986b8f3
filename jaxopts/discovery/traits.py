"""What a discovery method tells a sweep about itself."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeVar, get_args

from jaxopts.core.checks import check_switch, unknown

F = TypeVar("F", bound=Callable[..., Any])
Unit = Literal["run", "seed", "sweep"]


@dataclasses.dataclass(frozen=True)
class Traits:
    """The arguments of `traits`."""

    traced: bool = False
    one_set_per: Unit = "run"
    learnt: bool = False
    varying: tuple[str, ...] = ()
    cost: tuple[str, ...] = ("budget",)

    def steps(self, arguments: Mapping[str, Any]) -> int:
        """The steps behind one set, which are 0 if the method has no such arguments."""
        factors = [arguments.get(name) for name in self.cost]
        counts = [x for x in factors if isinstance(x, int | float) and math.isfinite(x)]
        return int(math.prod(counts)) if counts and counts == factors else 0


UNDECLARED = Traits()


def traits(
    *,
    traced: bool = False,
    one_set_per: Unit = "run",
    learnt: bool = False,
    varying: Sequence[str] = (),
    cost: Sequence[str] = ("budget",),
) -> Callable[[F], F]:
    """A decorator that says how a sweep should call a discovery method.

    Args:
        traced: whether its key may be traced, so that `jit` and `vmap` can draw many sets at once.
        one_set_per: "run" draws a set for each task and seed, and "seed" one for each seed, which
            serves every task. "sweep" is for a method that ignores its key.
        learnt: whether it learns from tasks. Its world then has the configuration's discount.
        varying: the numbers among its parameters that may be traced too, and so differ within a
            batch.
        cost: the parameters whose product is the steps that it takes to find one set.
    """
    check_switch("traced", traced)
    check_switch("learnt", learnt)
    if one_set_per not in get_args(Unit):
        raise unknown("value of one_set_per", str(one_set_per), get_args(Unit))
    if varying and not (traced and one_set_per == "run"):
        raise ValueError('varying needs traced=True and one_set_per="run"')
    names = [(given,) if isinstance(given, str) else tuple(given) for given in (varying, cost)]

    def declare(method: F) -> F:
        parameters = inspect.signature(method).parameters
        for name in set(names[0]) - parameters.keys():
            raise unknown("parameter", name, parameters, " in varying")
        vars(method)["traits"] = Traits(traced, one_set_per, learnt, *names)
        return method

    return declare


def traits_of(method: Callable[..., Any]) -> Traits:
    """A method's traits. One that declares none is called in plain Python for each run."""
    return getattr(method.func if isinstance(method, partial) else method, "traits", UNDECLARED)
