"""Helpers for the tests of `kvcompat range`. The sandbox lists 4.54.0, 4.54.1, 4.56.2 and 5.0.0."""

import json

READS_KEY_CACHE = "import transformers\n\ntransformers.DynamicCache().key_cache\n"
# This counts as an import, without the seconds that one takes.
REACHES = "import importlib.util; open(importlib.util.find_spec('transformers').origin).close()\n"
RELEASE = "import importlib.metadata; RELEASE = importlib.metadata.version('transformers')\n"


def measure(sandbox, *arguments, **env):
    done = sandbox("range", "--json", *arguments, **env)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert done.returncode == result["status"]
    return {**result, "stderr": done.stderr}


def states(result):
    return [(segment["releases"], segment["state"]) for segment in result["segments"]]


def declare(sandbox, *requirements, more="", folder="."):
    text = f'[project]\nname = "demo"\nversion = "1"\ndependencies = {json.dumps(requirements)}\n{more}'
    return sandbox.write(f"{folder}/pyproject.toml", text)
