"""`python -m ... NAME FOLDER PATTERN...` copies files of a Hub model. Only a release's environment has the client."""

import sys

if __name__ == "__main__":
    from huggingface_hub import hf_hub_download, snapshot_download

    name, folder, *patterns = sys.argv[1:]
    try:
        hf_hub_download(name, "config.json", local_dir=folder)
        if patterns:
            snapshot_download(name, local_dir=folder, allow_patterns=patterns)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")
