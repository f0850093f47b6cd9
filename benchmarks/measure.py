"""Timing and printing for the benchmarks."""

import time

import numpy as np
import pandas as pd


def timed(work):
    """Seconds and result."""
    # Lets the last library's threads stop spinning, which on few cores would slow this one's.
    time.sleep(0.15)
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def show(title, table):
    print(f"\n{title}\n{pd.DataFrame(table).to_string(float_format='{:.4g}'.format)}", flush=True)
