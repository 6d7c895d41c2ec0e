"""The processes that tests start."""

import multiprocessing
from contextlib import contextmanager

# A server process that has the imports done makes a new worker start at once.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    ["tests.support.graphs", "tests.support.desk", "tests.support.keys", "pytest"]
)


@contextmanager
def running(target, *arguments):
    process = processes.Process(target=target, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()
