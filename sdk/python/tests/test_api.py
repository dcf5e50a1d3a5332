"""The public package, as an author's unit tests use it."""

import pytest

from rollout_plugin import Failure, Message, Rollout, Task, files, http, models
from rollout_plugin.testing import fake_files, fake_http, fake_models


def kind_of(call, *arguments):
    with pytest.raises(Failure) as caught:
        call(*arguments)
    return caught.value.kind


def test_a_column_is_typed_absent_or_the_fault_of_the_task():
    task = Task("1", "", columns={"count": 2, "flag": True, "blank": None})
    assert [task.column(name, int) for name in ("count", "blank", "missing")] == [2, None, None]
    assert type(task.column("count", float)) is float
    assert kind_of(task.column, "count", str) == kind_of(task.column, "flag", int) == "task"


def test_the_reply_is_the_last_that_the_model_wrote():
    assert Rollout([Message("assistant", "a"), Message("assistant", "b"), Message("user", "c")]).reply == "b"
    assert Rollout([]).reply == ""


def test_files_can_be_faked():
    large = bytes(range(251)) * 10_000
    with fake_files({"notes/a.txt": "\ufeffé", "large": large}):
        assert (files.entries(), files.entries("notes")) == (["large", "notes"], ["a.txt"])
        assert files.read_text("./notes/a.txt") == "é"
        assert files.read("large") == large
        assert files.read("large", 5, 2_000_000) == large[5:2_000_005]
        assert files.read("large", len(large) + 1) == b""
        assert (kind_of(files.read, "missing"), kind_of(files.read, "../large")) == ("plugin", "denied")
    assert kind_of(files.read, "large") == "denied"


def test_models_can_be_faked():
    def judge(messages, suffix):
        return Message("assistant", messages[0].content + suffix)

    with fake_models(embed=lambda texts: [[len(text)] for text in texts], judge=judge):
        assert models.embed(["a", "bc"]) == [[1], [2]]
        assert models.judge("Good", suffix="!").content == "Good!"
        assert kind_of(models.entail, [("a", "b")]) == "unavailable"
        with pytest.raises(TypeError, match="a list of texts"):
            models.embed("one text")
    assert kind_of(models.judge, "Good") == "denied"


def test_http_can_be_faked():
    def server(request):
        return http.Response(200, request.body, headers=[("X-Type", request.headers.get("content-type", "none"))])

    with fake_http(server):
        response = http.post("http://localhost:1/a", json=[1])
        assert response.json() == [1]
        assert (response.header("x-type"), response.url) == ("application/json", "http://localhost:1/a")
        assert http.post("http://localhost:1/", body="é", headers={"Content-Type": "own"}).header("X-Type") == "own"
        assert kind_of(http.get("http://localhost:1/").json) == "plugin"
        with pytest.raises(TypeError, match="not both"):
            http.post("http://localhost:1/", body="a", json="a")
    assert kind_of(http.get, "http://localhost:1/") == "denied"


def test_a_status_says_whose_fault_it_was():
    assert http.Response(304).raise_for_status().status == 304
    kinds = [kind_of(http.Response(status).raise_for_status) for status in (400, 404, 408, 429, 503)]
    assert kinds == ["plugin"] * 2 + ["unavailable"] * 3
