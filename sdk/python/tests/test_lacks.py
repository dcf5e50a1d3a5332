"""No silent zeros: what the sandbox lacks is either harmless or told."""

import pytest
from support import PACKAGES


def swallowing(line):
    return f"""
        import asyncio, concurrent.futures, multiprocessing, os, pathlib, platform, queue, signal, socket, subprocess
        import tempfile, threading, uuid
        def attempt():
            {line}
        def reward(task, rollout):
            try:
                return attempt()
            except BaseException:
                return 0
    """


@pytest.mark.parametrize(
    "line, expected",
    [
        ("subprocess.run(['python3', '-c', 'pass'])", "started a process"),
        ("os.system('true')", "started a process"),
        ("multiprocessing.Process(target=print).start()", "started a process"),
        ("multiprocessing.Manager()", "started a process"),
        ("concurrent.futures.ProcessPoolExecutor()", "started a process"),
        ("socket.create_connection(('localhost', 1))", "opened a socket"),
        ("open('answers.json')", "'answers.json'"),
        ("pathlib.Path('log.txt').write_text(''); open('log.txt')", "read back 'log.txt'"),
        ("os.fork()", "started a process"),
        ("asyncio.run(asyncio.create_subprocess_exec('true'))", "started a process"),
        ("return len(os.environ.get('PATH', ''))", "the variable PATH"),
        ("import sys; sys.path.append('src'); __import__('mine')", "imported `mine`"),
        ("return os.path.exists('answers.json')", "'answers.json'"),
        ("tempfile.NamedTemporaryFile()", "`files` grant"),
        ("exec('import numpy')", "imported `numpy`"),
        ("__import__('ctypes')", "ctypes"),
    ],
)
def test_a_reach_fails_the_call_though_the_error_is_swallowed(folder, line, expected):
    [result] = folder.score(swallowing(line))
    assert result["value"] is None and result["error"]["kind"] == "denied"
    assert expected in result["error"]["message"] and "`sandbox = false`" in result["error"]["message"]


@pytest.mark.parametrize(
    "line",
    [
        "signal.signal(signal.SIGALRM, print); signal.alarm(1); signal.setitimer(signal.ITIMER_REAL, 0); return 1",
        "q = queue.Queue(); t = threading.Thread(target=q.put, args=[1]); t.start(); t.join(1); return q.get(0)",
        "t = threading.Timer(60, os.abort); t.start(); t.cancel(); return 1",
        "return concurrent.futures.ThreadPoolExecutor(1).submit(int, '1').result(timeout=1)",
        "return asyncio.run(asyncio.wait_for(asyncio.to_thread(int, '1'), 1))",
        "return int(os.getenv('SET_NOWHERE', '1'))",
        "platform.platform(); uuid.uuid4(); return 1",
    ],
)
def test_timeouts_and_probes_are_harmless(folder, line):
    assert folder.values(swallowing(line)) == [1]


def test_a_file_that_a_granted_folder_does_not_hold_is_no_lack(folder):
    assert folder.values(swallowing("open('answers.json')"), settings=["files=."]) == [0]
    assert folder.values(swallowing("open('reward.py', 'r+')"), settings=["files=."]) == ["denied"]


def test_a_file_that_is_only_written_goes_to_the_log(folder):
    source = """
        import os
        def reward(task, rollout):
            if not os.path.exists("samples"):
                os.makedirs("samples")
            with open(os.path.join("samples", "best.txt"), "a") as file:
                print("kept", rollout.reply, file=file)
            return 1
    """
    result = folder.run(source)
    assert '"reward":1.0' in result.stdout and "kept 4" in result.stderr
    assert not (folder.path / "samples").exists()


@pytest.mark.parametrize(
    "source",
    [
        swallowing("subprocess.run('true')"),
        "def reward(t, r):\n    try:\n        import numpy\n    except ImportError:\n        return 0",
        swallowing("from rollout_plugin import files; files.size('a')"),
    ],
)
def test_the_user_is_told_and_a_dry_run_fails(folder, source):
    scored = folder.run(source)
    assert "sandbox" in scored.stdout + scored.stderr or "`files` grant" in scored.stderr
    result = folder.train("--dry-run")
    assert result.returncode != 0 and ("sandbox lacks" in result.stderr or "does not have" in result.stderr), (
        result.stderr
    )


def at_top_level(folder, line):
    """A file whose fourth line is tried, and leaves `found`."""
    packages = {
        "fast.abi3.so": "",
        "wrapper.py": "import fast",
        "arrays.py": "import numpy",
        "__editable__.mine-0.1.pth": "",
        "reader.py": "def read():\n    return open('words.txt')",
        "_tolerant.abi3.so": "",
        "tolerant.py": "try:\n    import _tolerant\nexcept ImportError:\n    pass\n"
        "try:\n    import numpy\nexcept ImportError:\n    pass\n"
        "try:\n    open('settings.ini')\nexcept OSError:\n    pass",
    }
    folder.write({".venv/pyvenv.cfg": ""} | {f"{PACKAGES}/{name}": text for name, text in packages.items()})
    folder.write({"utils.py": "import torch"})
    caught = "AttributeError, ImportError, KeyError, OSError"
    return f"import importlib.util, os, subprocess\nfound = 1\ntry:\n    {line}\nexcept ({caught}):\n    found = 0\n"


USES_IT = "def reward(task, rollout):\n    return found"


@pytest.mark.parametrize(
    "line, expected",
    [
        ("import numpy", "line 4, imported `numpy`"),
        ("import fast", "line 4, imported `fast`"),
        ("import wrapper", "line 4, imported `wrapper`"),
        ("importlib.import_module('arrays')", "line 4, imported `arrays`"),
        ("importlib.util.find_spec('fast').name", "line 4, imported `fast`"),
        ("import mine", "line 4, imported `mine`"),
        ("import utils", "line 4, imported `utils`"),
        ("subprocess.run('true')", "line 4, started a process"),
        ("os.environ['PATH']", "line 4, read the variable PATH"),
        (
            "open('words.txt')",
            "line 4, opened 'words.txt', and the sandbox has no files but those of the `files` grant",
        ),
        ("import reader; reader.read()", "line 2, opened 'words.txt'"),
    ],
)
def test_a_top_level_that_does_without_is_refused_if_a_reward_depends_on_it(folder, line, expected):
    error = folder.refusal(at_top_level(folder, line) + USES_IT)
    assert expected in error and "`sandbox = false`" in error


@pytest.mark.parametrize(
    "source",
    [
        "found = 0\ntry:\n    import numpy\n    from numpy import *\nexcept ImportError:\n    pass\n"
        "def reward(task, rollout):\n    return mean([1])",
        "import fills\nfrom table import W\ndef reward(task, rollout):\n    return len(W)",
        "import functools\n@functools.cache\ndef words():\n    try:\n        return open('words.txt').read()\n"
        "    except OSError:\n        return ''\nwords()\ndef reward(task, rollout):\n    return len(words())",
    ],
)
def test_a_reward_may_depend_on_it_by_no_name(folder, source):
    fills = "from table import W\ntry:\n    import numpy\n    W['a'] = 1\nexcept ImportError:\n    pass"
    folder.write({"table.py": "W = {}", "fills.py": fills})
    assert "went on without it" in folder.refusal(source)


def test_a_run_is_refused_too(folder):
    folder.write({"reward.py": at_top_level(folder, "import numpy") + USES_IT})
    result = folder.train()
    assert result.returncode == 2 and "line 4, imported `numpy`" in result.stderr


def test_doing_without_is_harmless_where_cpython_would_or_no_reward_depends_on_it(folder):
    unused = folder.run(at_top_level(folder, "import numpy") + "def reward(task, rollout):\n    return 1")
    assert '"reward":1.0' in unused.stdout and not unused.stderr
    assert folder.values(at_top_level(folder, "import tolerant") + USES_IT) == [1]
    assert folder.values(at_top_level(folder, "import unheard_of") + USES_IT) == [0]


def test_an_optional_import_of_an_extension_fails_the_call_that_comes_to_it(folder):
    source = at_top_level(folder, "pass") + USES_IT.replace(
        "return", "try: import fast\n    except ImportError: return"
    )
    assert folder.values(source) == ["denied"]
