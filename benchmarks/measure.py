"""Timing and printing for the benchmarks."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

GAPCAST = str(Path(sys.executable).with_name("gapcast"))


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


def command(arguments):
    """Seconds from start to exit, peak memory in GB, and the JSON result."""
    return process([GAPCAST, *arguments.split()])


def call(module, function, *arguments):
    """The same for a function of the benchmarks, in a new process."""
    code = f"import json, sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); import {module}"
    return process([sys.executable, "-c", f"{code}; print(json.dumps({module}.{function}(*{arguments!r})))"])


def process(arguments):
    """The peak counts its workers too, whose memory is sampled."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        child = subprocess.Popen(arguments, cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        with ThreadPoolExecutor(1) as pool:
            ending, peak = pool.submit(os.wait4, child.pid, 0), 0
            while not wait([ending], timeout=0.5).done:
                with suppress(psutil.Error):
                    parent = psutil.Process(child.pid)
                    peak = max(peak, sum(each.memory_info().rss for each in (parent, *parent.children(True))))
        seconds, (_, child.returncode, usage) = time.perf_counter() - started, ending.result()
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, arguments)
        output.seek(0)
        return seconds, max(peak, usage.ru_maxrss * 1024) / 1e9, json.load(output)
