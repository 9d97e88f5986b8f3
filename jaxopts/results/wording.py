"""The words by which a reader knows a number, a parameter and a configuration."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np

from jaxopts.results.summary import Summary

SYMBOLS = {"agent.alpha": "α", "agent.epsilon": "ε", "discount": "γ"}

_WORDS = {
    "agent.alpha": "learning rate α",
    "agent.epsilon": "exploration rate ε",
    "agent.c": "samples c that make a choice known",
    "discount": "discount γ",
    "episode_limit": "limit on an episode's steps",
    "options.r": "exponent r",
    "options.count": "number of options",
    "options.budget": "steps spent on discovery",
    "domain.success": "chance that a move succeeds",
    "domain.cols": "columns",
    "domain.per_side": "rooms per side",
    "transfer.steps": "steps between changes of goal",
    "transfer.episodes": "episodes between changes of goal",
    "transfer.keep": "memory kept when the goal changes",
}
_UNFINISHED = {
    "episode_length": "too many episodes were unfinished when the runs ended",
    "episode_return": "too many episodes were unfinished when the runs ended",
    "steps": "some run ran out of steps before its last episode",
    "cover_time": "some run never saw every state",
    "rollout_length": "some rollout ran out of steps",
}
_SCHEDULE, _TERM = re.compile(r"\w+\(\w+=.*\)"), re.compile(r"^\w+|\w+=(?:\{.*?\}|[^,)]*)")


def wrapped(label: str, width: int = 36) -> str:
    """A label in at most three short lines."""
    return textwrap.fill(label, width, max_lines=3, placeholder="…", break_on_hyphens=False)


def number(value: object) -> str:
    """A value as a table shows it to a reader."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def capital(words: str) -> str:
    """Words as they begin a label. A symbol keeps its case."""
    return words[0].upper() + words[1:] if re.match(r"[a-z]{2}", words) else words


def parameter_words(name: str) -> str:
    """A parameter's name on an axis, such as "learning rate α"."""
    if part := re.fullmatch(r"options\.(\d+)\.(.*)", name):
        return f"{parameter_words(f'options.{part[2]}')} of part {part[1]}"
    return _WORDS.get(name, name.rpartition(".")[2].replace("_", " "))


def brief(summary: Summary, name: str, symbols: bool = True) -> str:
    """A parameter's name in a legend, which is as short as tells it from the other swept ones."""
    short = name.rpartition(".")[2]
    alike = [other for other in summary.swept if other.rpartition(".")[2] == short]
    words = short if len(alike) <= 1 else name
    return SYMBOLS.get(name, words) if symbols else words


def label(
    summary: Summary, number: int, names: Sequence[str] | None = None, symbols: bool = True
) -> str:
    """What tells a configuration from the others, by the named or else all swept parameters."""
    config = summary.configs[number]
    kinds = ["domain"] if config.method else ["domain", "agent"]
    words = [getattr(config, kind) for kind in kinds if len(summary.labels[kind]) > 1]
    values = [
        f"{brief(summary, name, symbols)}={value_words(summary, name, config.parameters[name])}"
        for name in summary.swept
        if name in config.parameters and (names is None or name in names)
    ]
    return ", ".join([*words, config.method or config.options, *values])


def baseline_words(summary: Summary, baselines: Mapping[int, int]) -> str:
    """The baseline of some configurations, or what they share if there is one for each setting."""
    configs = [summary.configs[number] for number in baselines.values()]
    shared = [n for n in summary.swept if len({c.parameters.get(n) for c in configs}) == 1]
    names = dict.fromkeys(label(summary, number, shared) for number in baselines.values())
    words = " or ".join(names)
    return f"{words} in the same setting" if len({*baselines.values()}) > 1 else words


def value_words(summary: Summary, name: str, value: object) -> str:
    """A parameter's value. Of a schedule it keeps only what tells it from the sweep's others."""
    if not (isinstance(value, str) and _SCHEDULE.fullmatch(value)):
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    texts = filter(_SCHEDULE.fullmatch, np.unique(summary.dataset[name].values).tolist())
    shared = set.intersection(*(set(_TERM.findall(text)) for text in texts))
    function, *arguments = _TERM.findall(value)
    differing = ", ".join(argument for argument in arguments if argument not in shared)
    return f"{function.removesuffix('_schedule')} ({differing})".removesuffix(" ()")


def title(summary: Summary, shown: Sequence[int]) -> str:
    """The domains of some configurations, and whether runs are still to come."""
    domains = ", ".join(dict.fromkeys(summary.configs[n].domain for n in shown))
    done = f" (unfinished: {summary.runs.sum():,} of {summary.wanted:,} runs)"
    return wrapped(domains, 60) + ("" if summary.complete else done)


def why_no_mean(summary: Summary, shown: Sequence[int]) -> str:
    """The reasons for which any of some configurations have no mean, if any have none."""
    stranded, missing = summary.stranded[[*shown]], summary.missing[[*shown]]
    reasons = []
    if stranded.any():
        reasons.append("some run was stranded in a state with no choice")
    if (missing & ~stranded).any():
        reasons.append(_UNFINISHED.get(summary.measure, "some run has no finite value"))
    return f"There is no mean where {', or where '.join(reasons)}." if reasons else ""
