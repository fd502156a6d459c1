"""Runs as jobs, runs side by side, and runs that are stopped.

The tests on Slurm submit to the partition that HISTOZOO_TEST_PARTITION names. `.ci/slurm` starts one.
"""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

import histozoo
from helpers import cohort, invoke, python, split_cohort, write_table
from histozoo import InputError
from histozoo.engine import hardware, threads

PARTITION = os.environ.get("HISTOZOO_TEST_PARTITION")
SLURM = f"slurm:partition={PARTITION},time=5,cpus=1,jobs=2"
needs_slurm = pytest.mark.skipif(not PARTITION, reason="HISTOZOO_TEST_PARTITION names no Slurm partition")
needs_two_cores = pytest.mark.skipif(hardware.cores() < 2, reason="there is only one core")
everywhere = pytest.mark.parametrize(
    "executor", ["local:jobs=2", pytest.param(SLURM, marks=needs_slurm)], ids=["local", "slurm"]
)
# Plugins that leave a line in the file `calls` at each use. The working folder's other files steer them.
PROBES = """
    import os, signal, sys, time
    from pathlib import Path
    import numpy as np
    import histozoo

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job has it ignored
    SEEN = []

    def note(what):
        with open("calls", "a") as calls:
            calls.write(f"{what} {os.getpid()}\\n")

    def pools():
        import joblib, pyarrow, threadpoolctl
        from histozoo.engine.hardware import cores

        sizes = [each["num_threads"] for each in threadpoolctl.threadpool_info()]
        most = max(cores(), joblib.effective_n_jobs(-1), pyarrow.cpu_count(), *sizes)
        return f"{most}/{os.environ.get('CUDA_VISIBLE_DEVICES')}"

    def spread(image):
        note(pools())
        SEEN.append(1)
        if len(SEEN) >= 5 and Path("kill").exists():
            try:
                os.unlink("kill")
                os.kill(os.getpid(), signal.SIGKILL)
            except FileNotFoundError:
                pass
        while Path("hang").exists():
            time.sleep(0.05)
        return np.r_[image.std(axis=(0, 1)), image[0, 0, 0]]

    def tiny(width: int = 4):
        import torch

        return torch.nn.Conv2d(3, width, 3)

    def draw(folder):
        from histozoo_suites.tissue_phantom import draw_cohort

        note("drawn")
        return draw_cohort(folder, n_patients=5, per_class=2)

    class Near:  # it spares each job the import of scikit-learn
        def fit(self, X, y):
            self.X, self.y = X, y

        def predict_proba(self, X):
            near = 1 / (1 + np.linalg.norm(X[:, None] - self.X, axis=2))
            sums = near @ np.eye(self.y.max() + 1)[self.y]
            return sums / sums.sum(axis=1, keepdims=True)

        def predict(self, X):
            return self.predict_proba(X).argmax(axis=1)

    class Fatal:
        def fit(self, X, y):
            note("fatal")
            print("last words", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

        def predict(self, X): ...

    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    class Broken(Fatal):
        def fit(self, X, y):
            raise Odd("this", "that")

    @histozoo.hookimpl
    def histozoo_backbones():
        return [
            histozoo.Backbone("spread", function=spread),
            histozoo.Backbone("wide", function=lambda image: np.tile(image.ravel(), 10)),
            histozoo.Backbone("tiny", network=tiny, revision="1", size_px=4, mean=(0.5,), std=(0.25,)),
        ]

    @histozoo.hookimpl
    def histozoo_transforms():
        return [histozoo.Transform("noted", lambda image, rng: note("trained") or image)]

    @histozoo.hookimpl
    def histozoo_suites():
        return [histozoo.Suite("small", phantom=draw)]

    @histozoo.hookimpl
    def histozoo_heads():
        return [histozoo.Head(each.__name__.lower(), each) for each in (Near, Fatal, Broken)]
"""


@pytest.fixture
def probes(install):
    handler = signal.getsignal(signal.SIGINT)
    install("probes", PROBES)
    yield
    signal.signal(signal.SIGINT, handler)


def calls():
    """What was called, and in which process."""
    return [tuple(line.split()) for line in Path("calls").read_text().splitlines()]


def assert_same(board, expected):
    assert not board.failures and board.results.keys() == expected.results.keys()
    for row, result in expected.results.items():
        pd.testing.assert_frame_equal(board.predictions(row), expected.predictions(row), check_exact=True)
        assert board.results[row]["command"] == result["command"]


def start(*words, **environment):
    command = [sys.executable, "-m", "histozoo", "run", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, env=os.environ | environment, start_new_session=True, **pipes)


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@needs_two_cores
@everywhere
def test_a_grid_predicts_the_same_as_jobs_though_one_is_killed(probes, root, executor, monkeypatch):
    data = write_table(root, cohort(root, per_class=24))
    grid = {"backbone": ["spread", "lbp"], "head": "near", "strategy": ["frozen", "vote"], "baseline": False}
    Path("kill").touch()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    board = histozoo.run("classify", data, **grid, executor=executor, out="jobs")
    # Two shards of 24. The killed job had got to its fifth image, and no other image is computed twice.
    by_process = pd.Series([pid for _, pid in calls()]).value_counts()
    assert str(os.getpid()) not in by_process and len(by_process) == 3
    assert sorted(by_process)[1:] == [24, 24] and by_process.min() >= 5
    # The largest pool of threads in each job, and its GPU.
    most, gpus = map(set, zip(*(what.split("/") for what, _ in calls()), strict=True))
    assert most == {"1"} if executor == SLURM else (most, gpus) == ({str(hardware.cores() // 2)}, {"3", "5"})
    monkeypatch.setenv("HISTOZOO_CACHE", "fresh")
    assert_same(board, histozoo.run("classify", data, **grid, out="here"))
    assert len(board.results) == 3 and Path("jobs/leaderboard.html").exists()
    assert not list(Path("jobs").rglob("*.pkl"))


@everywhere
def test_rows_that_fail_or_kill_their_job_cost_no_other(probes, table, executor):
    histozoo.run("classify", table, backbone="lbp", head="near", baseline=False, out="features")
    heads = ("--head", "fatal", "--head", "broken", "--head", "near", "--no-baseline")
    executor = executor.replace("jobs=2", "jobs=1,retries=1")
    done = invoke("run", "classify", "--data", table, "-b", "lbp", *heads, "--executor", executor)
    assert done.exit_code == 1 and "Failed: lbp / frozen / broken: Odd: this and that" in done.stderr
    log = re.search(r"Failed: lbp / frozen / fatal: .* died, .* Its log is (.*)\.\n", done.stderr)[1]
    assert "last words" in Path(log).read_text() and len(calls()) == 2
    assert pd.read_csv("histozoo-results/leaderboard.csv")["head"].tolist() == ["near"]


@everywhere
def test_ctrl_c_cancels_the_jobs_and_the_rerun_completes(probes, table, executor):
    Path("hang").touch()
    words = ("classify", "--data", table, "-b", "spread", "--head", "near", "--no-baseline")
    run = start(*words, "--executor", executor)
    try:
        wait_for(Path("calls").exists)
        os.killpg(run.pid, signal.SIGINT)  # as a terminal does
        said = run.communicate(timeout=60)[1]
    finally:
        Path("hang").unlink()
    assert (run.returncode, said) == (130, "\nStopped. Run the same command again to go on from here.\n")
    wait_for(lambda: not any(is_alive(pid) for _, pid in set(calls())))
    assert not list(Path("histozoo-results").glob("results/*"))
    assert invoke("run", *words).exit_code == 0


def test_objects_and_dataframes_give_the_same_rows_and_a_finished_run_costs_one_job(root):
    from sklearn.naive_bayes import GaussianNB

    table = cohort(root).assign(path=lambda table: [str(root / path) for path in table["path"]])
    grid = {"backbone": lambda image: image[0].mean(axis=0), "head": GaussianNB(), "baseline": False}
    board = histozoo.run("classify", table, **grid, executor={"name": "local", "jobs": 1}, out="jobs")
    assert_same(board, histozoo.run("classify", table, **grid, out="here"))
    assert_same(histozoo.run("classify", table, **grid, executor="local", out="here"), board)
    assert len(list(Path("here").glob("jobs/*/*.out"))) == 1

    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be sent to a job .*lock.*plugin="):
        histozoo.run("classify", table, backbone=lambda image: lock and image[0, 0], executor="local")


def test_a_node_that_would_make_other_rows_is_named_and_computes_nothing(install, probes, table):
    install(
        "moody",
        """
        import histozoo, pathlib

        # As precision does on a processor of another kind, the option changes after the first job.
        first = len(list(pathlib.Path().glob("*/jobs/*/*.out"))) < 2

        @histozoo.hookimpl
        def histozoo_suites():
            return [histozoo.Suite("moody", options=[] if first else ["colour:bins=4"])]
        """,
    )
    with pytest.raises(InputError, match=r"colour .* was planned on .* another row on .*--precision"):
        histozoo.run("moody", table, backbone="colour", head="near", executor="local:jobs=1,retries=0")
    assert "colour" not in invoke("cache", "info").stdout


def test_a_dry_run_is_timed_in_a_job_and_bad_data_is_a_message(probes, root, table):
    forecast = histozoo.run("classify", table, backbone="spread", head="near", executor="local", dry_run=True)
    assert len(forecast.to_pandas()) == 2 and str(os.getpid()) not in dict(calls()).values()
    assert not Path("histozoo-results").exists()
    (root / "a/P0_0.png").write_text("")
    done = invoke("run", "classify", "--data", table, "-b", "lbp", "--head", "near", "--executor", "local")
    assert done.exit_code == 2 and "P0_0.png: not an image" in done.stderr and "again" not in done.stderr


def test_weights_are_downloaded_before_the_first_job(table, monkeypatch):
    from histozoo.engine import weights
    from histozoo.harness.cluster import queues

    asked = []
    monkeypatch.setattr(weights, "_download", lambda record, _: asked.append(record.source) or Path())
    monkeypatch.setattr(queues.Local, "submit", lambda *_: sys.exit(list(asked)))
    with pytest.raises(SystemExit) as stopped:
        histozoo.run(
            "classify", table, backbone="lab/one+lab/two", head=["knn", "logistic"], executor="local"
        )
    assert stopped.value.code == ["lab/one", "lab/two"]


@pytest.mark.parametrize(
    ("executor", "message"),
    [
        ("slrum", "Did you mean 'slurm'"),
        ("local:partition=gpu", "no option 'partition'"),
        ("local:jobs=0", "whole number from 1"),
        ("local+slurm", "Name one executor"),
        ("slurm:array=1-9", "array is set"),
        ({"name": "slurm", "comment": "a\ntouch made"}, "one line of plain text"),
    ],
)
def test_a_bad_executor_is_refused_before_any_job(table, executor, message, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name.startswith("s") and name != "sysctl")
    with pytest.raises(InputError, match=message):
        histozoo.run("classify", table, backbone="lbp", executor=executor)
    assert not Path("histozoo-results").exists()


def test_an_option_outranks_its_sbatch_variable_and_a_refusal_is_a_message(table, tmp_path, monkeypatch):
    (tools := tmp_path / "bin").mkdir()
    for name in ("sbatch", "squeue", "srun"):
        (tools / name).write_text(
            f"#!/bin/sh\nenv > '{tmp_path}/heard'\necho no such partition >&2\nexit 1\n"
        )
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    for name in ("PARTITION", "TIMELIMIT", "MEM_PER_NODE", "OUTPUT", "ACCOUNT"):
        monkeypatch.setenv(f"SBATCH_{name}", "mine")
    with pytest.raises(InputError, match=r"Slurm refused the job\. no such partition"):
        histozoo.run("classify", table, backbone="lbp", executor="slurm:partition=gpu,time=5,mem=1G")
    assert re.findall(r"SBATCH_(\w+)=mine", Path("heard").read_text()) == ["ACCOUNT"]
    assert os.environ["SBATCH_PARTITION"] == "mine"


def test_fit_takes_no_executor(table):
    assert invoke("fit", "classify", "--data", table, "--executor", "local").exit_code == 2
    with pytest.raises(InputError, match="no argument 'executor'"):
        histozoo.fit("classify", table, backbone="lbp", executor="local")


@needs_slurm
def test_options_reach_slurm_as_text_and_a_job_that_it_preempts_or_cancels_goes_on(probes, table):
    def slurm(*words):
        return subprocess.check_output(words, text=True).strip()

    def running():
        """The one job, once it is at its first image."""
        wait_for(Path("calls").exists)
        Path("calls").unlink()
        return slurm("squeue", "--noheader", f"--name={name}", "--states=running", "--format=%i")

    Path("hang").touch()
    name, text = f"test-{os.getpid()}", r"it's $(touch made) `touch made` ; # a\b, c+d"
    executor = f'{SLURM.replace("jobs=2", "jobs=1")},job-name={name},comment="{text}"'
    run = start("classify", "--data", table, "-b", "spread", "--executor", executor, "--out", "a b")
    try:
        job = running()
        assert (
            slurm("squeue", "--noheader", f"--job={job}", "--format=%P|%l|%c|%k")
            == f"{PARTITION}|5:00|1|{text}"
        )
        slurm("scontrol", "requeue", job)  # as pre-emption does
        wait_for(lambda: slurm("squeue", "--noheader", f"--job={job}", "--format=%T") == "PENDING")
        slurm("scancel", job)
        assert running() != job
    finally:
        Path("hang").unlink()
    said = run.communicate(timeout=90)[1]
    assert run.returncode == 0 and said.count(" died") == 1 and not Path("made").exists()


@needs_slurm
def test_what_slurm_refuses_is_a_message(table):
    done = invoke("run", "classify", "--data", table, "-b", "lbp", "--executor", "slurm:partition=no-such")
    assert done.exit_code == 2 and "Slurm refused the job" in done.stderr and "no-such" in done.stderr


@needs_slurm
def test_starts_trained_rows_and_shared_predictions_are_the_same_on_slurm(toys, root, tiny_resnet):
    data = write_table(root, split_cohort(root))
    earlier = write_table(
        root / "earlier", split_cohort(root / "earlier", classes="cba").query("label > 'a'")
    )
    earlier = write_table(root / "earlier", pd.read_csv(earlier).assign(group=lambda own: "E" + own["group"]))
    words = [
        "-m",
        "histozoo",
        "run",
        "classify",
        "--data",
        data,
        "--pretrain-data",
        earlier,
        "-b",
        tiny_resnet,
    ]
    words += [
        "--strategy",
        "frozen",
        "--strategy",
        "finetune:init=in-domain",
        "--option",
        "finetune:epochs=2",
    ]
    words += ["--corrector", "none", "--corrector", "sharpen"]
    for out, more in {"jobs": ["--executor", SLURM], "here": []}.items():
        done = python(*words, "--out", out, *more, HISTOZOO_CACHE=f"cache-{out}", SLURM_CPUS_PER_TASK="1")
        assert done.returncode == 0, done.stderr
    assert_same(board := histozoo.leaderboard("jobs"), histozoo.leaderboard("here"))
    assert len(board.results) == 5


def test_two_runs_at_once_on_one_cache_and_one_out_both_finish_whole(probes):
    """They draw one phantom and want one training. Each also has a row of its own."""
    shared = {"backbone": "tiny", "transform": "noted", "strategy": "finetune:epochs=2"}
    words = ["small", "--no-baseline", "--recipe", json.dumps(shared), "--recipe"]
    runs = [start(*words, json.dumps({"backbone": name})) for name in ("lbp", "colour")]
    assert [(run.communicate(timeout=100)[1], run.returncode) for run in runs] == [("", 0)] * 2
    assert sorted(what for what, _ in set(calls())) == ["drawn", "trained"]
    assert sorted(pd.read_csv("histozoo-results/leaderboard.csv")["backbone"]) == ["colour", "lbp", "tiny"]
    assert len(histozoo.leaderboard("histozoo-results").results) == 3  # which checks each row's predictions


@contextmanager
def small_disk(folder, size):
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o"]
    if sys.platform != "linux" or subprocess.run([*mount, f"size={size}", "tmpfs", folder]).returncode:
        pytest.skip("no tmpfs can be mounted")
    try:
        yield lambda: subprocess.check_call([*mount, "remount,size=64m", "tmpfs", folder])
    finally:
        subprocess.check_call(["umount", "--lazy", folder])


@pytest.mark.parametrize(
    "words",
    [
        ["-b", "tiny:width=40000", "--strategy", "finetune:epochs=2"],
        ["-b", "wide", "--head", "near", "--executor", "local:jobs=1"],
    ],
    ids=["training", "jobs"],
)
def test_a_full_disk_is_a_message_and_the_rerun_completes(probes, root, tmp_path, words, monkeypatch):
    monkeypatch.setattr("histozoo.training.loop.worth_saving_after", lambda model: 0)
    monkeypatch.setenv("HISTOZOO_CACHE", str(tmp_path / "disk/cache"))
    words = ["run", "classify", "--data", write_table(root, split_cohort(root)), *words, "--no-baseline"]
    words += ["--out", "disk/out"]
    with small_disk(tmp_path / "disk", "1m") as make_room:
        done = invoke(*words)
        assert done.exit_code == 2
        assert re.fullmatch(r"Error: .* No space left on device: '.*disk/.*'\nMake room, .*\n", done.stderr)
        make_room()
        assert invoke(*words).exit_code == 0 and len(histozoo.leaderboard("disk/out").results) == 1


@needs_two_cores
def test_every_pool_keeps_to_what_slurm_grants_without_binding(probes, table, monkeypatch):
    for name in threads.VARIABLES:
        monkeypatch.delenv(name, raising=False)
    script = (
        "import sys, pyarrow, histozoo; histozoo.run('classify', sys.argv[1], backbone='spread', head='near')"
    )
    done = python(
        "-c", f"{script}; import torch; print(torch.get_num_threads())", table, SLURM_CPUS_PER_TASK="1"
    )
    assert done.stdout == "1\n" and {what.partition("/")[0] for what, _ in calls()} == {"1"}


@pytest.mark.parametrize(
    ("listing", "files", "expected"),
    [
        ("0::/user/me\n", {"user/me/cpu.max": "max 100000", "user/cpu.max": "250000 100000"}, [3]),
        (
            "3:cpuset:/other\n2:cpu,cpuacct:/job\n0::/\n",
            {
                "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "50000",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            [2],
        ),
    ],
)
def test_a_quota_counts_on_any_cgroup_above_the_process(tmp_path, listing, files, expected):
    for name, text in {"../../../proc/self/cgroup": listing, **files}.items():
        (path := (tmp_path / "sys/fs/cgroup" / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert list(hardware.quotas(tmp_path)) == expected
