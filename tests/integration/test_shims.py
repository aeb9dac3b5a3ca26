"""The suite's power to catch broken shims, and the shims as a copy in another package."""

import shutil

from kvcompat.matrix.record.config import PACKAGE_FOLDER


def test_a_view_that_loses_writes_fails_the_suite(sandbox):
    # The classic mistake: `key_cache` is a new list each time, so what is assigned to it vanishes.
    with (sandbox.package / "shims" / "_view" / "view.py").open("a") as module:
        module.write("\nCacheView.key_cache = CacheView.key_cache.getter(lambda self: [keys for keys, _ in self])\n")
    result = sandbox.run("4.56", "--", "test_write.py", "test_forward.py")
    assert (result["status"], result["features"]["write"], result["features"]["decode"]) == (1, "fail", "pass")
    failed = {verdict["test"] for verdict in result["verdicts"] if verdict["state"] == "fail"}
    assert "test_write.py::test_the_model_attends_to_what_was_written[llama-sdpa]" in failed


def test_the_shims_work_when_copied_into_another_package(sandbox):
    shutil.copytree(PACKAGE_FOLDER / "shims", sandbox.folder / "their_library" / "_vendored")
    program = """
        import sys, torch
        from their_library._vendored import dynamic_cache, view
        cache = dynamic_cache([(torch.zeros(1, 1, 3, 2), torch.ones(1, 1, 3, 2))])
        view(cache).truncate(2)
        print(cache.layers[0].values.sum().item(), "kvcompat" in sys.modules)
    """
    assert sandbox.python("4.54", program) == "4.0 False"
