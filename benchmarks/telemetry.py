"""What telemetry adds to a call, without an SDK and with one: `python -m benchmarks.telemetry`."""

import copy
import os
import random
import sys
import time
from collections.abc import Callable
from statistics import median

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from benchmarks.tables import figure, table
from langgraph_aerospike import AerospikeSaver
from tests.support.admin import Admin
from tests.support.graphs import counter, on, put
from tests.support.servers import any_server

STEPS = 20
BUSIEST = ("get_tuple", "put", "put_writes")
TITLES = (
    "An empty `put_writes`, which makes no request",
    "`get_tuple` of a small state",
    "A step of a graph that does nothing",
)


def untraced(saver: AerospikeSaver) -> AerospikeSaver:
    """Return a copy on the same connection, whose busiest methods have lost their wrappers."""
    bare = {name: getattr(AerospikeSaver, name).__wrapped__ for name in BUSIEST}
    twin = copy.copy(saver)
    twin.__class__ = type("Untraced", (AerospikeSaver,), bare)
    return twin


def microseconds(calls: list[Callable[[], object]], rounds: int, per: int = 1) -> list[float]:
    """Return each call's median. They take turns, so that noise falls on all alike."""
    samples: dict[Callable[[], object], list[float]] = {call: [] for call in calls}
    for _ in range(rounds):
        for call in random.sample(calls, len(calls)):
            started = time.perf_counter()
            call()
            samples[call].append(1e6 * (time.perf_counter() - started) / per)
    return [median(found) for found in samples.values()]


def measure(savers: list[AerospikeSaver], rounds: int) -> list[list[float]]:
    def idle(saver: AerospikeSaver) -> Callable[[], object]:
        config = on(checkpoint_id="any")
        return lambda: saver.put_writes(config, [], "task")

    def load(saver: AerospikeSaver) -> Callable[[], object]:
        put(saver, config := on(os.urandom(8).hex()), {"n": 1})
        return lambda: saver.get_tuple(config)

    def run(saver: AerospikeSaver) -> Callable[[], object]:
        graph = counter(saver)
        start = {"n": 0, "until": STEPS}
        return lambda: graph.invoke(start, on(os.urandom(8).hex()), durability="sync")

    return [
        microseconds([*map(idle, savers)], 50 * rounds),
        microseconds([*map(load, savers)], 50 * rounds),
        microseconds([*map(run, savers)], rounds, STEPS),
    ]


def main(rounds: int) -> None:
    prefix = "bench" + os.urandom(3).hex()
    with any_server() as (url, _):
        if url is None:
            raise SystemExit("No server: set AEROSPIKE_URL, start Docker, or put asd on PATH.")
        with AerospikeSaver.from_conn_string(url, prefix=prefix) as saver:
            idle = measure([untraced(saver), saver], rounds)
            trace.set_tracer_provider(TracerProvider())
            metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
            recording = measure([saver], rounds)
        Admin(url).drop(prefix)
    rows = [
        [title, *(figure(value) for value in [*without, *with_sdk])]
        for title, without, with_sdk in zip(TITLES, idle, recording, strict=True)
    ]
    print(table(["Microseconds", "Tracing taken out", "No SDK", "With the SDK"], rows))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
