"""Prints the workflows' job lists, from matrix.toml, as step outputs."""

import json
import math
from pathlib import Path

import tomllib

RELEASES_IN_A_SHARD = 12

releases = tomllib.loads(Path("matrix.toml").read_text(encoding="utf-8-sig"))["releases"]
count = math.ceil((len(releases["versions"]) + 1) / RELEASES_IN_A_SHARD)  # With main.
print(f"boundary={json.dumps(releases['boundary'])}")
print(f"shards={json.dumps([f'{index}/{count}' for index in range(1, count + 1)])}")
print(f"everything={releases['versions'][0]}..main")
