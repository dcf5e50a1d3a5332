"""The patch of `urllib.request`, in a plugin that imported it at its top. It runs apart, since it is for good."""

import sys

from support import run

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
