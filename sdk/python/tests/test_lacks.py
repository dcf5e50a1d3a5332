"""No silent zeros: what the sandbox lacks is either harmless or told."""

import pytest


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
        "try:\n    import numpy\nexcept ImportError:\n    numpy = None\ndef reward(t, r):\n    return bool(numpy)",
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
