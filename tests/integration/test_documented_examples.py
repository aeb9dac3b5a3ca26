import re

import pytest
from sandbox import CHECKOUT

import kvcompat

PAGES = [
    CHECKOUT / "docs" / f"{name}.md" for name in ("shims", "hooks", "flash-attention", "testing", "legacy", "port")
]
EXAMPLES = "\n".join(code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def test_every_shim_has_an_example():
    functions = [name for name in kvcompat.__all__ if name.islower()]
    assert [name for name in [*functions, "ListCache"] if f"kvcompat.{name}" not in EXAMPLES] == []


@pytest.mark.parametrize("release", ["4.53.3", "4.54.1", "5.27.1"])
def test_the_examples_run(sandbox, release):
    sandbox.matrix.write_text((CHECKOUT / "matrix.toml").read_text())  # For its quantization backends.
    strict = "import warnings, kvcompat; warnings.simplefilter('error', kvcompat.UntestedReleaseWarning)"
    assert sandbox.python(release, f"{strict}\n{EXAMPLES}\nprint(transformers.__version__)") == release
