"""What each recorder adds to the time of a run, on one core."""

import workload
from timing import race

from jaxopts import records

RUNS = 256

cases = {"none": (), "Episodes and Visits": (records.Episodes(200), records.Visits())}
kinds = records.Choices, records.Cover, records.Regret, records.Rollouts
cases |= {kind.__name__: (kind(),) for kind in kinds}
work = workload.small_world(goal=None)
timings = race({name: work.ensemble(RUNS, record=record) for name, record in cases.items()}, 9)
bare = timings.pop("none").warm

print(
    f"\nRecorders, beside the same runs without any: {RUNS * workload.STEPS / bare / 1e6:.0f} M/s"
)
for name, timing in timings.items():
    print(f"{name:22}{timing.warm / bare:6.2f} times as long")
sets = {
    "no options": work._replace(draw=lambda _: None),
    "betweenness": workload.betweenness(),
    "a small-world set and a goal for each run": work,
}
greedy = {name: each.ensemble(16, record=(records.Greedy(),)) for name, each in sets.items()}
for name, timing in race(greedy, 9).items():
    seconds = timing.warm / 16
    print(
        f"Greedy, {name:42}{seconds * 1e3:6.2f} ms a run{workload.STEPS / seconds / 1e6:6.1f} M/s"
    )
