"""`python -m kvcompat.legacy`."""

SCRIPT = """
import sys, torch, neighbour
from transformers import DynamicCache
cache = DynamicCache()
cache.update(torch.ones(1, 1, 3, 2), torch.ones(1, 1, 3, 2), 0)
print(__name__, sys.argv[1:], cache.key_cache[0].shape[2])
sys.exit(7)
"""


def test_a_script_runs_as_python_would_run_it(sandbox):
    sandbox.write("a folder/old.py", SCRIPT)
    sandbox.write("a folder/neighbour.py", "")
    stock = sandbox("exec", "4.56", "--", "python", "a folder/old.py")
    assert (stock.returncode, "has no attribute 'key_cache'" in stock.stderr) == (1, True)
    done = sandbox(
        "exec", "4.56", "--", "python", "-m", "kvcompat.legacy", "--report", "a folder/old.py", "-m", "--report"
    )
    assert (done.returncode, done.stdout.strip()) == (7, "__main__ ['-m', '--report'] 3")
    assert done.stderr.strip().endswith("a folder/old.py:6: key_cache (1x)")


def test_a_module_and_a_missing_script(sandbox):
    sandbox.write("old.py", SCRIPT)
    sandbox.write("neighbour.py", "")
    command = "exec", "4.56", "--", "python", "-m", "kvcompat.legacy"
    assert sandbox(*command, "-m", "old", "x").stdout.strip() == "__main__ ['x'] 3"
    missing = sandbox(*command, "missing.py")
    assert (missing.returncode, "there is no script 'missing.py'" in missing.stderr) == (2, True)


COMPILING = """
import torch
from kvcompat.testing import tiny_model, token_ids
model, ids = tiny_model("llama", "sdpa"), token_ids(2, 6)
logits = torch.compile(model, backend="eager", fullgraph=True)(ids, use_cache=True).logits
print(torch.allclose(logits, model(ids).logits, atol=1e-5))
"""


def test_a_stock_model_still_compiles_to_one_graph(sandbox):
    sandbox.write("compiling.py", COMPILING)
    done = sandbox("exec", "5.27", "--", "python", "-m", "kvcompat.legacy", "compiling.py")
    assert (done.returncode, done.stdout.strip()) == (0, "True"), done.stderr
