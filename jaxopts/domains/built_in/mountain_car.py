"""Mountain car, with the equations of Gymnasium's MountainCar-v0."""

import math

import numpy as np

from jaxopts.domains.continuous import from_continuous
from jaxopts.domains.domain import Domain
from jaxopts.domains.grids import STEP_REWARD
from jaxopts.domains.labelled import Outcome

_LEFT, _RIGHT, _FLAG = -1.2, 0.6, 0.5
_TOP_SPEED, _FORCE, _GRAVITY = 0.07, 0.001, 0.0025


def mountain_car(resolution: int = 101) -> Domain:
    """A car too weak to climb out of its valley unless it swings back first, on a grid.

    A state's label is its position and velocity, each of which takes `resolution` values. The
    actions push left, do nothing and push right. Every step pays −1, and the episode ends at the
    flag. It starts at rest, at a position from −0.6 to −0.4. The way takes about 100 steps, so the
    default discount is 0.99.
    """
    starts = [(position, 0.0) for position in np.linspace(-0.6, -0.4, 2001)[1::2]]
    return from_continuous(
        _drive,
        starts,
        actions=(-1, 0, 1),
        low=(_LEFT, -_TOP_SPEED),
        high=(_RIGHT, _TOP_SPEED),
        resolution=resolution,
        discount=0.99,
    )


def _drive(point: tuple[float, float], push: int) -> list[Outcome]:
    position, velocity = point
    velocity += push * _FORCE - _GRAVITY * math.cos(3 * position)
    velocity = min(max(velocity, -_TOP_SPEED), _TOP_SPEED)
    position = min(max(position + velocity, _LEFT), _RIGHT)
    if position == _LEFT:
        velocity = max(velocity, 0.0)
    return [(1.0, (position, velocity), STEP_REWARD, position >= _FLAG and velocity >= 0)]
