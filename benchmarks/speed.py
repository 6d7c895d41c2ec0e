"""Timing the workloads, with the savers taking turns so that noise falls on all alike."""

import gc
import random
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from statistics import mean, median
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.contenders import Contender, Ours, Postgres, Theirs
from benchmarks.network import Meter
from benchmarks.tables import figure, ratio, size, table


class Sample(NamedTuple):
    milliseconds: float
    requests: float
    bytes: float


def measure(
    workload: workloads.Workload,
    contenders: Sequence[Contender],
    meters: Mapping[str | None, Meter],
) -> dict[str, Sample]:
    print(workload.title, file=sys.stderr)
    samples: dict[str, list[Sample]] = {contender.label: [] for contender in contenders}
    for _ in range(1 if meters else workload.passes):
        for label, sample in _one_pass(workload, contenders, meters):
            samples[label].append(sample)
    columns = {label: list(zip(*found, strict=True)) for label, found in samples.items()}
    return {label: Sample(median(t), mean(r), mean(b)) for label, (t, r, b) in columns.items()}


def _one_pass(
    workload: workloads.Workload,
    contenders: Sequence[Contender],
    meters: Mapping[str | None, Meter],
) -> Iterator[tuple[str, Sample]]:
    operations = {contender: workload.prepare(contender) for contender in contenders}
    # Collections of what the preparation left would land on whichever saver was running.
    gc.collect()
    gc.freeze()
    slow_network = meters and workload.prepare is not workloads.chat_turn
    for number in range(1 + (max(2, workload.rounds // 3) if slow_network else workload.rounds)):
        for contender in random.sample(contenders, len(contenders)):
            run, check = operations[contender]
            meter = meters.get(contender.server, lambda: (0, 0))
            before = meter()
            started = time.perf_counter()
            result = run()
            elapsed = 1000 * (time.perf_counter() - started)
            traffic = [new - old for new, old in zip(meter(), before, strict=True)]
            if not check(result):
                raise SystemExit(f"{contender.label} got a wrong result in: {workload.title}")
            # The first round warms up.
            if number:
                yield contender.label, Sample(*(x / workload.per for x in (elapsed, *traffic)))


def run(contenders: Sequence[Contender], meters: Mapping[str | None, Meter], only: str) -> str:
    chosen = [workload for workload in workloads.ALL if re.search(only, workload.title)]
    results = {workload: measure(workload, contenders, meters) for workload in chosen}
    workloads.loop.run(workloads.async_savers.aclose())
    labels = [contender.label for contender in contenders]
    rows = []
    for workload, result in results.items():
        ours = result[Ours.label].milliseconds
        shares = [
            ratio(ours / result[peer].milliseconds) if peer in result else ""
            for peer in (Theirs.label, Postgres.label)
        ]
        rows.append([workload.title, *(figure(result[x].milliseconds) for x in labels), *shares])
    times = table(["Milliseconds", *labels, "Share of Aerospike's own", "Share of Postgres"], rows)
    if not meters:
        return times
    remote = [contender.label for contender in contenders if contender.server]
    traffic = [
        [w.title, *(f"{figure(result[x].requests)}; {size(result[x].bytes)}" for x in remote)]
        for w, result in results.items()
    ]
    return times + "\n\n" + table(["Requests; bytes", *remote], traffic)
