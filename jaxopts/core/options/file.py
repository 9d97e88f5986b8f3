"""The stored form of an option set: an .npz archive with a format version."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from jaxopts.core.files import check_version, read_arrays, write_atomically
from jaxopts.core.options.tables import MAX_DEPTH, Nesting

FORMAT_VERSION = 3

_NAMES = ("menu", "rows", "policy", "termination", "primitives")
_CALLS = ("first", "count", "initiation", "depth", "most")


def write_options(path: Path, fields: dict[str, Any]) -> None:
    """Stores the fields of an `OptionSet`."""
    arrays: dict[str, Any] = {name: np.asarray(fields[_field(name)]) for name in _NAMES}
    if arrays["menu"].ndim != 2:
        raise ValueError("a file holds one option set, not a batch of them")
    if nesting := fields["_nesting"]:
        arrays |= {f"calls_{name}": getattr(nesting, name) for name in _CALLS}
    else:  # without the rows that no option uses
        used, rows = np.unique(arrays["rows"], return_inverse=True)
        arrays |= {name: arrays[name][used] for name in ("policy", "termination")}
        arrays["rows"] = rows.astype(np.int32)
    arrays |= {"room": fields["_room"], "actions": fields["_actions"] or 0}
    content = io.BytesIO()
    np.savez_compressed(content, **arrays, names=fields["_names"], format_version=FORMAT_VERSION)
    write_atomically(path, content.getvalue())


def read_options(path: Path) -> dict[str, Any]:
    """The checked fields of a stored `OptionSet`."""
    arrays = read_arrays(path)
    if "format_version" in arrays:
        check_version(path, arrays["format_version"].tolist(), FORMAT_VERSION)
    if not {"format_version", "actions", *_NAMES} <= set(arrays):
        raise ValueError(f"{path} is not an option set that jaxopts saved")
    room, calls = arrays.get("room", np.array(0)), [arrays.get(f"calls_{name}") for name in _CALLS]
    names = arrays.get("names", np.zeros(2, np.uint32))
    nested = any(array is not None for array in calls)
    if not (
        _is_consistent(*(arrays[name] for name in (*_NAMES, "actions")), room=room)  # type: ignore[misc]
        and (names.shape, names.dtype) == ((2,), np.uint32)
        and (not nested or _calls_fit(arrays["termination"].shape, *map(np.asarray, calls)))
        and arrays["policy"].shape[2:] in ((), (arrays["actions"] + arrays.get("calls_most", 0),))
    ):
        raise ValueError(f"{path} is damaged: its arrays don't fit together")
    fields: dict[str, Any] = {_field(name): arrays[name] for name in _NAMES}
    if nested:
        parts: Any = {name: arrays[f"calls_{name}"] for name in _CALLS}
        fields["_nesting"] = Nesting(**parts | {name: int(parts[name]) for name in _CALLS[3:]})
    return fields | {
        "_actions": int(arrays["actions"]) or None,
        "_room": int(room),
        "_names": names,
    }


def _field(name: str) -> str:
    return name if name == "menu" else f"_{name}"


def _is_consistent(
    menu: np.ndarray,
    rows: np.ndarray,
    policy: np.ndarray,
    termination: np.ndarray,
    primitives: np.ndarray,
    actions: np.ndarray,
    room: np.ndarray,
) -> bool:
    return bool(
        (menu.ndim, rows.ndim, actions.ndim, room.ndim) == (2, 1, 0, 0)
        and all(array.dtype.kind == "i" for array in (menu, rows, actions, room))
        and (policy.ndim, policy.dtype.kind) in ((2, "i"), (3, "f"))
        and termination.dtype.kind in "bf"
        and primitives.dtype == bool
        and termination.shape == policy.shape[:2] == (len(policy), len(menu))
        and primitives.shape in ((), (actions,), (len(menu), actions))
        and ((menu >= -1) & (menu < len(rows))).all()
        and ((rows >= 0) & (rows < len(policy))).all()
        and (np.isfinite(policy) & (policy >= 0)).all()
        and 0 <= room <= min(menu.shape[1], len(rows), len(policy))
        and ((termination >= 0) & (termination <= 1)).all()
    )


def _calls_fit(shape: tuple[int, ...], *calls: np.ndarray) -> bool:
    """Whether every row calls only later ones, and no chain of calls is longer than the depth."""
    first, count, initiation, depth, most = calls
    if not (
        [array.shape for array in calls] == [shape[:1], shape[:1], shape, (), ()]
        and [array.dtype.kind for array in calls] == [*"iibii"]
        and 1 < depth <= MAX_DEPTH
        and ((count >= 0) & (count <= most) & (most <= shape[0])).all()
        and ((count == 0) | ((first > np.arange(shape[0])) & (first <= shape[0] - count))).all()
        and not initiation[:1].any()
    ):
        return False
    depths = np.ones(shape[0], int)
    for row in np.flatnonzero(count)[::-1]:
        depths[row] += depths[first[row] : first[row] + count[row]].max()
    return bool(depths.max(initial=0) <= depth)
