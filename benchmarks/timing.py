"""Times rivals in turn, so that a machine's changing speed touches them alike."""

import statistics
import time
from pathlib import Path

DATA = Path(__file__).parents[2] / "shared" / "data"


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def interleaved(jobs, rounds=5):
    """The median seconds of each named job, after one call to warm it up."""
    times = [{name: seconds(job) for name, job in jobs.items()} for _ in range(rounds + 1)][1:]
    return {name: statistics.median(row[name] for row in times) for name in jobs}
