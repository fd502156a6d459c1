import hashlib
import http.server
import json
import os
import pty
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

import histozoo
from helpers import cohort, invoke, only_row, python


@pytest.fixture
def hub(tmp_path, tiny_resnet):
    """The environment for a stand-in hub on loopback, and the user agents that it heard."""
    agents, commit = [], "a" * 40

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            agents.append(self.headers["User-Agent"])
            files = {file.name: file.read_bytes() for file in tiny_resnet.iterdir()}
            listing = {"id": "lab/tiny", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            name = self.path.rpartition("/")[2]
            body = json.dumps(listing).encode() if self.path.startswith("/api/") else files.get(name, b"")
            self.send_response(200 if "lab/tiny" in self.path else 401 if "gated" in self.path else 404)
            headers = {
                "X-Repo-Commit": commit,
                "ETag": hashlib.sha256(body).hexdigest(),
                "Content-Length": str(len(body)),
            }
            for header in (headers | ({"X-Error-Code": "GatedRepo"} if "gated" in self.path else {})).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield (
            {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")},
            agents,
        )
        server.shutdown()


def test_a_hub_model_is_fetched_once_with_no_usage_data(hub, table):
    environment, agents = hub
    words = ("-m", "histozoo", "run", "classify", "--data", table, "-b", "lab/tiny")
    done = python(*words, **environment)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    assert only_row(histozoo.leaderboard("histozoo-results"))[0]["backbones"][0]["revision"] == "a" * 40
    assert agents and not any("torch" in agent for agent in agents)
    agents.clear()
    assert python(*words, "--head", "knn", **environment).returncode == 0
    assert not agents


def test_weights_that_cannot_be_had_are_an_error(hub, table):
    words = ("-m", "histozoo", "run", "classify", "--data", table, "-b", "lab/gated", "-b", "lab/absent")
    done = python(*words, **hub[0])
    assert done.returncode == 2
    assert "lab/gated is gated. Ask for access" in done.stderr and "Cannot download lab/absent" in done.stderr
    assert python(*words, "-b", "colour", **hub[0]).returncode == 1
    assert pd.read_csv("histozoo-results/leaderboard.csv")["backbone"].tolist() == ["colour"]


def test_the_telemetry_of_openvino_and_nncf_is_off_before_they_are_imported():
    script = """import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit(event))
import histozoo.engine.with_openvino, nncf, openvino_telemetry
print(openvino_telemetry.Telemetry.opted_out_by_env())"""
    assert python("-c", script, CI="", OPENVINO_TELEMETRY_OPTOUT="").stdout.split() == ["True"]


def test_the_demo_runs_offline_and_says_what_it_left_out(tmp_path):
    done = python("-m", "histozoo", "demo", HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path / "hf"))
    assert (done.returncode, done.stderr) == (0, "")
    assert "Left out resnet18" in done.stdout and "(synthetic)" in done.stdout
    page = Path(done.stdout.splitlines()[-1].removeprefix("Leaderboard: "))
    assert "synthetic" in page.read_text()
    lines = pd.read_csv(page.with_suffix(".csv"))
    assert set(lines["backbone"]) == {"colour", "lbp"} and lines["synthetic"].all()
    assert lines["balanced_accuracy"].between(0.3, 0.9).all()  # four classes: above chance, yet not trivial


@pytest.mark.parametrize("word", ["--help", "list"])
def test_help_and_list_import_nothing_heavy(word):
    done = python("-X", "importtime", "-m", "histozoo", word)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in imported
    assert not imported & {"torch", "pandas", "sklearn", "scipy", "openvino", "huggingface_hub"}


def test_list_gives_options_and_facts_as_json():
    listing = json.loads(invoke("list", "backbones", "--json").stdout)
    by_name = {plugin["name"]: plugin for plugin in listing["backbones"]}
    assert by_name["colour"]["options"] == {"bins": 16}
    assert by_name["resnet50"]["source"] == "timm/resnet50.a1_in1k"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run clasify", "Did you mean 'classify'"),
        ("run classify", "needs --data"),
        ("run classify --data nowhere", "nowhere: no such file"),
        ("run classify --data data -b lbp --out data/table.csv", "not a writable folder"),
        ("run classify --data data -b lbp --seed -1", "seed"),
        ("run classify --data data -b lbp --group-from (", "no regular expression"),
        ("run classify --data data -b colour:bins=0", "between 2 and 256"),
        ("run classify --data data/a/P0_0.png", "is one image"),
        ("leaderboard data", "holds no results"),
    ],
)
def test_bad_input_exits_2_with_a_message(table, words, message):
    done = invoke(*words.split())
    assert done.exit_code == 2
    assert message in done.stderr


def test_results_may_lie_inside_the_data(root):
    cohort(root)
    for out in (root / "out", root / "out", root):
        assert only_row(histozoo.run("classify", root, backbone="colour", out=out))[0]["data"]["classes"] == [
            "a",
            "b",
        ]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_file_names_that_are_not_utf8_are_read(root):
    cohort(root)
    (root / "a/P0_0.png").rename(root / "a" / os.fsdecode(b"P0_\xe9.png"))
    (root / "b").rename(root / os.fsdecode(b"b\xe9nin"))
    _, predictions = only_row(histozoo.run("classify", root, backbone="colour", group_from=r"P\d"))
    assert r"a/P0_\xe9.png" in set(predictions["id"])
    assert (predictions["predicted"] == predictions["label"]).all()


def test_a_terminal_gets_progress_bars(table):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "histozoo", "run", "classify", "--data", table, "-b", "lbp"]
    size = {"TQDM_NCOLS": "100", "TQDM_NROWS": "20"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | size, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert b"Features:" in shown and b" left" in shown
