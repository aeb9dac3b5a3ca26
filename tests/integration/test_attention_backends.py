from sandbox import CHECKOUT


def test_todays_attention_back_ends(sandbox):
    tests = CHECKOUT / "tests" / "in_release" / "attention_backends.py"
    done = sandbox("exec", "5.27.1", "--", "pytest", "-c", sandbox.package / "suite" / "pytest.ini", tests)
    assert (done.returncode, " 17 passed" in done.stdout) == (0, True), done.stdout
