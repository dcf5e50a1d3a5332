"""`urllib.request` and `requests` under the `http` grant. The patch is for good, so it is tried in a process apart."""

import sys

import pytest
from support import run, serving

from rollout_plugin.http import Response

SCRIPT = """
import io, urllib.request
from _rollout_guest import urlopen
from rollout_plugin.http import Response
from rollout_plugin.testing import fake_http

opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
urlopen.install()
with fake_http(lambda it: Response(200, f"{it.method} {it.headers['x-count']} {it.timeout} ".encode() + it.body)):
    for body in [None, b"bytes", io.BytesIO(b"file"), [b"pie", b"ces"]]:
        print(opener.open(urllib.request.Request("http://127.0.0.1:0/", body, {"X-Count": 1})).read().decode())
"""


def test_an_opener_that_was_built_earlier_sends_each_kind_of_body():
    result = run(sys.executable, "-c", SCRIPT)
    expected = ["GET 1 None ", "POST 1 None bytes", "POST 1 None file", "POST 1 None pieces"]
    assert result.stdout.splitlines() == expected, result.stderr


@pytest.mark.parametrize(
    "line, sandbox",
    [
        ("requests.post(url, json={'reply': reply}, timeout=(30, 30)).json()", "true"),
        ("json.load(urllib.request.urlopen(url, json.dumps({'reply': reply}).encode()))", "true"),
        ("http.post(url, json={'reply': reply}).json()", "false"),
    ],
)
def test_a_python_file_reaches_only_a_listed_host(folder, line, sandbox):
    source = f"""
        import json, requests, urllib.request
        from rollout_plugin import http
        def reward(task, rollout, url):
            reply = rollout.reply
            try:
                return {line}
            except Exception:
                return 0
    """
    seen = []

    def respond(request):
        seen.append(request.json())
        return Response(200, b"0.75")

    with serving(respond) as host:
        settings = [f"python={sys.executable}", f"sandbox={sandbox}", f"config.url=http://{host}/grade"]
        assert folder.values(source, ["é"], settings) == ["denied"]
        assert folder.values(source, ["é"], [*settings, f'http=["{host}"]']) == [0.75]
    assert seen == [{"reply": "é"}]


@pytest.mark.parametrize("line", ["requests.get(url).raise_for_status()", "urllib.request.urlopen(url)"])
def test_a_busy_server_is_no_fault_of_the_completion(folder, line):
    source = f"import requests, urllib.request\ndef reward(task, rollout):\n    url = rollout.reply\n    {line}"
    with serving(lambda request: Response(int(request.url[1:]))) as host:
        urls = [f"http://{host}/{status}" for status in (503, 429, 404)]
        kinds = folder.values(source, urls, [f"python={sys.executable}", f'http=["{host}"]'])
    assert kinds == ["unavailable", "unavailable", "plugin"]


def test_a_dry_run_fails_on_an_outage_that_the_plugin_catches(folder):
    with serving(lambda request: None) as host:
        fetch = f"urllib.request.urlopen('http://{host}')"
        folder.write(
            {"reward.py": f"import urllib.request\ndef reward(t, r):\n try: {fetch}\n except OSError: return 0"}
        )
        result = folder.train("--dry-run", settings=[f'http=["{host}"]'])
    assert result.returncode != 0 and "no answer" in result.stderr.splitlines()[-1]
