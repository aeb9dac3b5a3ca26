"""The pickles of commits 794d400 and dbe5d97 open. See tests/promises."""

import shutil

import pytest
from sandbox import CHECKOUT

PROMISES = CHECKOUT / "tests" / "promises"
KINDS = (
    "dynamic:DynamicCache evicted:DynamicCache static:CountingStaticCache quantized:MendedHQQCache "
    "list:ListCache view:CacheView"
)


@pytest.mark.parametrize("release", ["4.53.3", "4.54.1", "5.27.1"])
def test_each_pickled_cache_decodes_on(sandbox, release):
    sandbox.add_packages("4.53..", "hqq==0.2.8.post1")
    folders = PROMISES / "released", PROMISES / "released" / "dbe5d97"
    done = sandbox("exec", release, "--", "python", PROMISES / "pickles.py", *folders)
    assert done.stdout.splitlines()[-2:] == [KINDS, f"{KINDS} edited:DynamicCache"], done.stderr


def test_a_copy_of_the_shims_opens_the_pickles_of_an_earlier_copy(sandbox):
    sandbox.add_packages("4.53..", "hqq==0.2.8.post1")
    # As long as "kvcompat", so that it can take that name's place in a pickle.
    shutil.copytree(sandbox.package / "shims", sandbox.folder / "theirlib" / "shims")
    program = f"""
        import pickle, sys
        from theirlib.shims import view
        stored = open({str(PROMISES / "released" / "caches-5.27.1.pickle")!r}, "rb").read()
        caches = pickle.loads(stored.replace(b"kvcompat.shims", b"theirlib.shims"))
        print(*(view(cache).seen_tokens for cache in caches.values()), "kvcompat" in sys.modules)
    """
    assert sandbox.python("5.27.1", program) == "8 8 8 8 8 8 False"


def test_what_was_pickled_in_legacy_mode_opens(sandbox):
    stored = PROMISES / "released" / "dbe5d97" / "legacy-5.27.1.pickle.gz"
    done = sandbox("exec", "5.27.1", "--", "python", PROMISES / "legacy_pickles.py", stored)
    assert done.stdout.splitlines()[-1:] == ["2 True"], done.stderr
