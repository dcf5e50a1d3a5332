"""Builds real components, and runs them through the engine."""

import shutil
import ssl
import sys

import pytest
from support import SDK, Component, run, serving

from rollout_plugin.http import Response


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    return Component(shutil.copytree(SDK / "tests/plugins/probe", folder / "project"), folder)


@pytest.fixture(scope="module")
def for_trl(tmp_path_factory):
    return Component(SDK / "tests/plugins/trl-style.py", tmp_path_factory.mktemp("trl"))


def ask(probe, method, *settings):
    return probe.score([{"completion": method, "worth": 2}], *settings)[0]


def test_the_build_leaves_the_project_alone_and_keeps_no_path_of_this_machine(probe):
    assert {each.name for each in (probe.folder / "project").iterdir()} == {"plugin.py", "pyproject.toml"}
    component = probe.file.read_bytes()
    assert bytes(probe.folder) not in component and bytes(SDK) not in component


def test_a_score_arrives_whole(probe):
    expected = {"value": 6.0, "metrics": {"one": 1.0}, "note": "broken ? text", "error": None}
    assert ask(probe, "scaled", "config.scale=3") == expected
    assert ask(probe, "skips") == {"value": None, "metrics": {}, "note": None, "error": None}


def test_untrusted_python_runs_in_an_interpreter_of_its_own(probe):
    assert ask(probe, "runs_python") == {"value": 0.5, "metrics": {}, "note": "solution in work True", "error": None}
    assert "4 interpreters at once" in ask(probe, "hoards_python")["error"]["message"]


def test_a_plugin_that_runs_python_for_ever_is_stopped(probe):
    assert ask(probe, "loops_on_python", "python_work=1", "timeout=1s")["error"]["kind"] == "timeout"


def test_a_wrong_setting_stops_the_load(probe):
    result = probe.run([{"completion": "skips"}], "config.scal=3")
    assert result.returncode == 2
    assert "unknown setting `scal`" in result.stderr and "`scale`" in result.stderr


def test_an_exception_comes_back_with_the_authors_frames(probe):
    error = ask(probe, "raises")["error"]
    assert error["kind"] == "plugin"
    assert error["message"].startswith("ZeroDivisionError: division by zero")
    assert "return divide(0)" in error["message"] and "return 1 / count" in error["message"]
    assert error["message"].count('File "') == error["message"].count('File "plugin.py"') == 3


@pytest.mark.parametrize(
    "method, kind, message",
    [
        ("exits", "plugin", "SystemExit: 3"),
        ("recurses", "plugin", "RecursionError"),
        ("blames_task", "task", "no answer"),
        ("returns_text", "plugin", "a score must be a number, not '1.0'"),
        ("reads", "denied", "files"),
        ("embeds", "denied", "models"),
        ("entails", "denied", "models"),
        ("judges", "denied", "models"),
    ],
)
def test_no_failure_is_a_bare_trap(probe, method, kind, message):
    error = ask(probe, method)["error"]
    assert error["kind"] == kind and message in error["message"]


def echo(request):
    if request.url == "/echo":
        return Response(200, request.body, headers=[("X-Seen", request.headers["content-type"])])
    return {"/moved": Response(307, headers=[("Location", "/echo")]), "/missing": Response(404)}.get(request.url)


def request_all(probe, host, requests):
    return probe.score([{"completion": method, "url": url} for method, url in requests], f'http=["{host}"]')


def test_the_client_and_urlopen_reach_a_granted_host(probe):
    with serving(echo) as host:
        paths = [("posts", "moved"), ("opens", "moved"), ("opens", "missing"), ("swallows", "down"), ("opens", "down")]
        *scores, swallowed, down = request_all(probe, host, [(how, f"http://{host}/{path}") for how, path in paths])
    assert [(score["value"], score["note"]) for score in scores] == [
        (200, f"http://{host}/echo application/json {{'reply': 'é'}}"),
        (200, f"http://{host}/echo application/x-www-form-urlencoded b'[1]'"),
        (404, "Not Found"),
    ]
    assert swallowed["note"].startswith(f"no answer from http://{host}: ")
    assert down["error"] == {"kind": "unavailable", "message": swallowed["note"]}


def test_another_host_is_denied_whatever_the_plugin_catches(probe):
    seen = []
    with serving(echo) as granted, serving(seen.append) as other:
        scores = request_all(probe, granted, [("posts", f"http://{other}/"), ("swallows", f"https://{other}/")])
    assert [score["error"]["kind"] for score in scores] == ["denied", "denied"]
    assert f'add "{other}"' in scores[1]["error"]["message"]
    assert not seen


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("openssl"), reason="it needs a certificate to trust")
def test_urlopen_speaks_https_to_a_server_that_the_machine_trusts(probe, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    run("openssl", "req", *options.split(), *extensions.split(), "-keyout", key, "-out", certificate, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(echo, tls) as host:
        [untrusted] = request_all(probe, host, [("opens", f"https://{host}/echo")])
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        [trusted] = request_all(probe, host, [("opens", f"https://{host}/echo")])
    assert "certificate" in untrusted["error"]["message"]
    assert trusted["note"] == f"https://{host}/echo application/x-www-form-urlencoded b'[1]'"


def test_print_and_logging_reach_the_log_once(probe):
    log = probe.run([{"completion": "talks"}]).stderr
    assert (log.count("printed é"), log.count("logged 7")) == (1, 1)


def test_random_numbers_differ_between_rollouts_and_repeat_for_a_seed(probe):
    rows = [{"completion": "draws"}] * 4
    scores = probe.score(rows)
    assert len({number for score in scores for number in (score["value"], score["metrics"]["own"])}) == 8
    assert probe.score(rows) == scores


def test_modules_and_codecs_load_during_a_call(probe):
    assert ask(probe, "imports_late")["value"] == 5 / 4
    assert ask(probe, "imports_by_name")["value"] == "ж".encode("koi8-r")[0]
    assert "compiled during the call" not in probe.run([{"completion": "imports_late"}]).stderr
    assert "`html` is compiled during the call" in probe.run([{"completion": "imports_by_name"}]).stderr


def test_a_coroutine_runs(probe):
    assert ask(probe, "waits")["value"] == 3


def test_files_are_read_below_the_grant(probe):
    (probe.folder / "granted").mkdir()
    (probe.folder / "granted/a.txt").write_text("hello")
    score = ask(probe, "reads", "files=granted")
    assert (score["value"], score["note"]) == (5, "['a.txt'] hello b'el'")
    assert ask(probe, "escapes", "files=granted")["error"]["kind"] == "denied"


def test_a_need_without_its_grant_stops_the_load(probe):
    result = probe.run([{"completion": "skips"}], 'config.grants=["models"]')
    assert result.returncode == 2 and "models" in result.stderr


def test_a_plugin_brings_tasks(probe):
    def row(split, index):
        return {"task": {"plugin": "built", "split": split, "index": index}, "completion": "scaled"}

    assert probe.score([row("train", 4)])[0]["value"] == 4
    assert probe.run([row("eval", 4)]).returncode == 2


def test_an_environment_is_played(probe):
    turns = [{"messages": ["LOOK"], "reward": 0.5, "done": False}, {"done": True}]
    expect = {"opening": {"prompt": "Seed 7"}, "turns": turns, "outcome": {"reward": 2, "metrics": {"finished": 1}}}
    probe.write("cases.jsonl", [{"seed": 7, "replies": ["look", "end"], "expect": expect}])
    result = probe.engine("plugin", "test", probe.file, "--cases", "cases.jsonl")
    assert result.returncode == 0, result.stdout + result.stderr

    probe.write("cases.jsonl", [{"seed": 7, "replies": ["raise"], "expect": expect}])
    result = probe.engine("plugin", "test", probe.file, "--cases", "cases.jsonl")
    assert result.returncode == 1 and "ZeroDivisionError" in result.stdout + result.stderr


def test_a_file_for_trl_builds_unchanged_and_gets_its_group(for_trl):
    question = {"prompt": [{"role": "user", "content": "2 + 2?"}], "answer": "4"}
    rows = [{**question, "completion": text} for text in ["<answer>4</answer>", "4", "<answer>5</answer>"]]
    scores = for_trl.score(rows)
    assert [score["value"] for score in scores] == [1.25, 1.0, 0.25]
    assert scores[1]["metrics"] == {"format_reward": 0, "accuracy_reward": 1, "seen": 3}
    assert [score["metrics"]["seen"] for score in for_trl.score(rows, "config.groupwise=false")] == [1, 1, 1]


def test_only_a_file_that_defines_an_expert_lists_demonstrations(for_trl, probe):
    assert "reward, groupwise, demonstrations\n" in for_trl.engine("plugin", "inspect", for_trl.file).stdout
    assert "reward, environment, tasks\n" in probe.engine("plugin", "inspect", probe.file).stdout


def test_a_function_whose_column_is_in_no_row_is_refused_by_every_command(for_trl):
    rows = [
        {"prompt": [{"role": "user", "content": f"{n} + 2?"}], "answers": "4", "completion": "4"} for n in range(40)
    ]
    data = for_trl.write("data.jsonl", rows)
    plugin = ["--plugins", for_trl.file, "--set=plugins.built.timeout=60s"]
    sizes = ["--set=max_completion_length=2", "--set=eval_tasks=1"]
    tasks = ["--model", SDK / "../../tests/fixtures/tiny-llama", f"--set=data={data}", *sizes]
    commands = [["run", "--steps=1", *tasks], ["run", "--dry-run", *tasks], ["eval", *tasks], ["score", data]]
    for command in commands:
        result = for_trl.engine(*command, *plugin)
        assert result.returncode == 2, command
        assert "needs the column `answer`, which no row has; the nearest is `answers`" in result.stderr
    assert not (for_trl.folder / "runs/default/metrics.jsonl").exists()

    # One row is enough, whether or not it is held out.
    for_trl.write(data, [*rows, {**rows[0], "prompt": [{"role": "user", "content": "3 + 1?"}], "answer": "4"}])
    for command in commands:
        result = for_trl.engine(*command, *plugin)
        assert result.returncode == 0, result.stderr


def test_the_example_uses_its_dependency_on_plain_and_chat_completions(tmp_path):
    component = Component(SDK / "examples/dates", tmp_path)
    texts = ["They landed on July 20th, 1969.", "20 Jul 1969", "21 Jul 1969", "Who knows?"]
    for prompt in ["When?", [{"role": "user", "content": "When?"}]]:
        scores = component.score([{"prompt": prompt, "date": "1969-07-20", "completion": text} for text in texts])
        assert [score["value"] for score in scores] == [1, 1, 0, 0]
