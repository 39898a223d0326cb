"""Running programs on the reference NIC. It has to be chosen before a process starts."""

import os
import re
import subprocess
import sys
from concurrent.futures import Future
from functools import cache
from pathlib import Path

from gdrdemo.tools import refnic

GDRDEMO = (sys.executable, "-m", "gdrdemo")


def refnic_environment(*profiles, base=None):
    """The whole environment for a child process: `base` (default: ours) with the NIC added."""
    return refnic.environment(profiles, os.environ if base is None else base)


def run_on_refnic(*command, profile="infiniband", variables=None, timeout=150):
    """`variables` are added first, such as those of a stand-in GPU."""
    tests = str(Path(__file__).parents[1])
    path = {"PYTHONPATH": os.pathsep.join(filter(None, [tests, os.environ.get("PYTHONPATH")]))}
    environment = refnic_environment(profile, base=os.environ | path | (variables or {}))
    words = [str(word) for word in command]
    return subprocess.run(words, env=environment, capture_output=True, text=True, timeout=timeout)


def once(run):
    """As functools.cache, but a failure is kept too: a job that hangs must not run again for each case."""

    @cache
    def outcome(*arguments, **settings):
        future = Future()
        try:
            future.set_result(run(*arguments, **settings))
        except Exception as error:
            future.set_exception(error)
        return future

    return lambda *arguments, **settings: outcome(*arguments, **settings).result()


def case_names(source):
    """Programs that run many cases in one process declare each as CASE(name) or `def case_name`."""
    return re.findall(r"^(?:CASE\(|def case_)(\w+)", Path(source).read_text(), re.MULTILINE)


def assert_case_passed(name, finished):
    """Such a program prints "ok NAME" for each case that passes."""
    lines = finished.stdout.splitlines()
    complaints = [line for line in lines if not line.startswith("ok ")]
    assert f"ok {name}" in lines, (finished.returncode, complaints, finished.stderr[-3000:])
