"""The shims of commit 794d400 keep their names, and its pickles open. See tests/promises."""

import pytest
from sandbox import CHECKOUT

PROMISES = CHECKOUT / "tests" / "promises"


def run(sandbox, release, script, argument):
    sandbox.add_packages("4.53..", "hqq==0.2.8.post1")
    done = sandbox("exec", release, "--", "python", str(PROMISES / script), str(argument))
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_the_modules_keep_their_names_and_parameters(sandbox):
    assert run(sandbox, "5.27.1", "interface.py", "names-shims.txt") == "[]"


@pytest.mark.parametrize("release", ["4.53.3", "4.54.1", "5.27.1"])
def test_each_pickled_cache_decodes_on(sandbox, release):
    assert run(sandbox, release, "pickles.py", PROMISES / "released") == (
        "dynamic:DynamicCache evicted:DynamicCache static:CountingStaticCache quantized:MendedHQQCache "
        "list:ListCache view:CacheView"
    )
