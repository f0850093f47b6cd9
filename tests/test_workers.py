"""Sweeps and studies in other processes: this machine's, and a real Dask cluster on loopback."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
from commands import gapcast, refusal
from distributed import Client
from pandas.testing import assert_frame_equal
from samples import mixed_table
from threadpoolctl import threadpool_info

from gapcast import InputError, NetworkClassifier, sweep
from gapcast.studies.workers import Workers

TABLE = mixed_table(200)
GRID = {"width": [16, 32], "step_size": ["auto", 1e6], "rows": [100, 200], "label_noise": [0, 0.2]}
run_sweep = partial(sweep, NetworkClassifier(steps=300), TABLE.drop(columns="kind"), TABLE["kind"], GRID)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def local():
    return run_sweep(jobs=1)


@pytest.fixture
def cluster(tmp_path):
    """Started by the commands of the docs, on a free port. Each worker has a process group of its own."""
    page, port = (Path(__file__).parents[1] / "docs/sweeps.md").read_text("utf-8"), str(free_port())
    scheduler, worker = (
        shlex.split(line.replace("8786", port).replace("8787", "0"))
        for line in re.findall(r"(?m)^(dask .*?) &$", page)
    )
    (tmp_path / "elsewhere").mkdir()
    start = partial(subprocess.Popen, cwd="elsewhere", stderr=subprocess.DEVNULL, start_new_session=True)
    processes = [start([sys.executable, "-m", *command]) for command in (scheduler, worker, worker)]
    try:
        with Client(f"tcp://127.0.0.1:{port}", timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            yield client
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_processes_give_the_same_table(local):
    assert set(local["status"]) == {"done", "failed"}
    assert_frame_equal(run_sweep(jobs=2), local, check_exact=True)


def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(local, cluster):
    address, killed = cluster.scheduler.address, []

    def kill_a_busy_worker(ended, total):
        if ended >= 3 and not killed:
            killed.append(max(busy := cluster.processing(), key=lambda worker: len(busy[worker])))
            assert busy[killed[0]]
            os.killpg(groups[killed[0]], signal.SIGKILL)

    groups = cluster.run(os.getpgrp)
    assert_frame_equal(run_sweep(scheduler=address, on_cell=kill_a_busy_worker), local, check_exact=True)
    assert set(cluster.nthreads()) == set(groups) - {killed[0]}

    def claims(*options):
        return json.loads(gapcast("reproduce", "theorem2.3", "--quick", "--json", *options).stdout)["claims"]

    assert claims("--scheduler", address, "--out", "there") == claims("--jobs", 1, "--out", "here")
    assert Path("there/theorem2.3.csv").read_bytes() == Path("here/theorem2.3.csv").read_bytes()

    def kill_the_scheduler(ended, total):
        if ended == 1:
            os.killpg(cluster.run_on_scheduler(os.getpgrp), signal.SIGKILL)

    with pytest.raises(InputError, match="Lost the Dask scheduler"):
        run_sweep(scheduler=address, on_cell=kill_the_scheduler)


def test_workers_end_with_a_killed_parent():
    code = "from gapcast.studies.workers import Workers; import os, time\n"
    code += "def nap(_): print(os.getpid(), flush=True); time.sleep(100)\n"
    code += "list(Workers(2).run({0: nap}, None, 'cpu', 1))"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    with suppress(psutil.NoSuchProcess):
        for _ in range(300):
            if worker.status() == psutil.STATUS_ZOMBIE:
                break
            time.sleep(0.1)
        else:
            worker.kill()
            pytest.fail("The worker outlived its parent.")


def test_a_task_that_kills_its_process_loses_no_other():
    tasks = {number: partial(pow, number) for number in range(6)} | {3: os._exit, 4: partial(pow, "text")}
    outcomes = dict(Workers(jobs=2).run(tasks, 2, "cpu", 1))
    assert "worker died" in outcomes.pop(3).message
    assert "TypeError" in outcomes.pop(4).message
    assert outcomes == {0: 0, 1: 1, 2: 4, 5: 25}


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_task_gets_only_its_threads(jobs):
    def threads(_):
        return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert dict(Workers(jobs).run({"a": threads, "b": threads}, None, "cpu", 1)) == {"a": {1}, "b": {1}}
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


def test_a_missing_scheduler_or_extra_is_one_message(table, monkeypatch):
    command = "sweep", "train.csv", "--scheduler", f"tcp://127.0.0.1:{free_port()}"
    monkeypatch.setattr("gapcast.studies.workers._CONNECT_SECONDS", 0.2)
    assert "No Dask scheduler answers" in refusal(*command)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "[cluster]" in refusal(*command)
