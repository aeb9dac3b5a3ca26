"""`python -m ... NAME FOLDER [--code]` copies a Hub model's config.json, and its code. Only a release has the client.

`python -m ... --code-of REPOSITORY...` puts the code of other repositories into the Hub's cache, where the checks,
which run offline, find it. It prints their commits.
"""

import shutil
import sys
from pathlib import Path


def _code_of(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(repository, allow_patterns=["*.py"]))


def _copy(name: str, folder: str, *options: str) -> None:
    from huggingface_hub import hf_hub_download

    # Through the Hub's cache, which answers offline too.
    for path in (Path(hf_hub_download(name, "config.json")), *(_code_of(name).glob("*.py") if options else ())):
        shutil.copyfile(path, Path(folder, path.name))


if __name__ == "__main__":
    try:
        if sys.argv[1] == "--code-of":
            print(*(_code_of(repository).name for repository in sys.argv[2:]))
        else:
            _copy(*sys.argv[1:])
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")
