"""Makes model folders from old wheels, and has `kvcompat models --legacy --against` judge them.

python corpus.py [--set NAME] [--only REGEX] [RELEASE...]
It exits 1 if a file newly goes wrong, or below the figures in docs/legacy.md.
"""

import argparse
import collections
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import tomlkit

from kvcompat.matrix.record.models import BASIC_CHECKS
from kvcompat.suite.old_files import copy_model

sys.path.insert(0, str(Path(__file__).parents[1]))
from documented import falls_short, files_right

CORPUS = tomlkit.loads(Path(__file__).with_suffix(".toml").read_text()).unwrap()
KVCOMPAT = [sys.executable, "-m", "kvcompat"]
TASKS = {
    "SEQ_TO_SEQ_CAUSAL_LM": "AutoModelForSeq2SeqLM",
    "SPEECH_SEQ_2_SEQ": "AutoModelForSpeechSeq2Seq",
    "VISION_2_SEQ": "AutoModelForVision2Seq",
    "CAUSAL_LM": "AutoModelForCausalLM",
}


def package_of(release):
    program = "import importlib.util as util; print(util.find_spec('transformers').origin)"
    return Path(subprocess.check_output([*KVCOMPAT, "exec", release, "--", "python", "-c", program], text=True)).parent


def listed(package, file, table, model_type):
    text = (package / "models" / "auto" / file).read_text()
    entries = text.partition(f"\n{table} = ")[2].partition("\n)\n")[0]
    found = re.search(rf'\(\s*"{model_type}",\s*"(\w+)"', entries)
    return found and found[1]


def make_folder(package, entry, folder):
    """An entry is a model type, and then variants, each after a plus."""
    model_type, *variants = entry.split("+")
    model = model_type.removesuffix("_text")
    copy_model(package, model, folder, renamed="same-type" not in variants)
    config = listed(package, "configuration_auto.py", "CONFIG_MAPPING_NAMES", model_type)
    classes = {
        auto: listed(package, "modeling_auto.py", f"MODEL_FOR_{task}_MAPPING_NAMES", model_type)
        for task, auto in TASKS.items()
    }
    auto, name = next((auto, name) for auto, name in classes.items() if name)
    settings = {
        "model_type": model_type if "same-type" in variants else f"copied_{model_type}",
        "auto_map": {"AutoConfig": f"configuration_{model}.{config}", auto: f"modeling_{model}.{name}"},
    }
    for variant in variants:
        settings |= CORPUS["variants"][variant]
    (folder / "config.json").write_text(json.dumps(settings))


def verdict(cells):
    """Return the worst result of the basic checks, and the other checks that are no longer right."""
    cells = [
        cell for cell in cells if "does not pass on" not in cell["shimmed_reason"]
    ]  # Nor did it on its own release.
    wrong = {cell["check"]: cell["shimmed_reason"] for cell in cells if cell["shimmed"] in ("fault", "fail", "crash")}
    refused = [cell for cell in cells if cell["shimmed_reason"].startswith("refused") and cell["check"] in BASIC_CHECKS]
    if any("logits" in reason and "Error" not in reason for reason in wrong.values()):
        return "silently wrong", wrong
    if wrong.keys() & BASIC_CHECKS:
        return "error", wrong
    if refused:
        return "refused", {refused[0]["check"]: refused[0]["shimmed_reason"]}
    if not any(cell["shimmed"] in ("pass", "mended") for cell in cells):
        return "not run", {cells[0]["check"]: cells[0]["shimmed_reason"]}
    return "right", wrong


def judge(old, entries, releases, folder):
    package = package_of(old)
    for entry in entries:
        make_folder(package, entry, folder / entry)
    models = [f"--model=./{entry}" for entry in entries]
    command = [*KVCOMPAT, "models", *releases, *models, "--trust-remote-code", "--legacy", "--against", old, "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if not done.stdout.startswith('{\n  "status"') and '"cells"' not in done.stdout:
        sys.exit(f"{old}: {done.stdout}{done.stderr}")
    rows = collections.defaultdict(list)
    for cell in json.loads(done.stdout)["cells"]:
        rows[cell["release"], cell["model"].removeprefix("./")].append(cell)
    return {key: verdict(cells) for key, cells in rows.items()}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("releases", nargs="*", default=CORPUS["releases"])
    parser.add_argument("--set", action="append", choices=CORPUS["sets"])
    parser.add_argument("--only", default="")
    options, counts, is_well = parser.parse_args(), collections.Counter(), True
    for name in options.set or CORPUS["sets"]:
        for old, text in CORPUS["sets"][name].items():
            entries = [entry for entry in text.split() if re.search(options.only, f"{old} {entry}")]
            with tempfile.TemporaryDirectory() as folder:
                found = judge(old, entries, options.releases, Path(folder)) if entries else {}
            for (release, entry), (state, reasons) in found.items():
                counts[name, release.rpartition(".")[0] or release, state] += 1
                is_well &= state == "right" or f"{old} {entry}" in CORPUS["known"].get(state, ())
                by_reason = {reason[:200]: check for check, reason in reversed(reasons.items())}
                if by_reason:
                    print(f"{old} {entry} on {release}: {state}: {by_reason}", flush=True)
    for (name, release, state), count in sorted(counts.items()):
        print(f"{name} on {release}: {count} {state}")
    # A release that gave no result has no files to go wrong, and a known file may go wrong on more releases.
    for (name, minor), documented in files_right(CORPUS["sets"]).items():
        if name in (options.set or CORPUS["sets"]) and minor in options.releases and not options.only:
            is_well &= not falls_short(f"right files, {name} on {minor}", counts[name, minor, "right"], documented)
    return 0 if is_well and counts else 1


if __name__ == "__main__":
    sys.exit(main())
