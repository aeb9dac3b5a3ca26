"""Runs a workflow's jobs in turn, each in a new clone, with as much of GitHub Actions as matrix.yml uses."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from sandbox import git


class HostedRunner:
    def __init__(self, folder, origin):
        self.origin, self.workspace, self.temp = origin, folder / "workspace", folder / "temp"
        self.artifacts, self.gh_calls, self.bin = folder / "artifacts", folder / "gh-calls", folder / "bin"
        for made in (self.artifacts, self.bin, self.temp):
            made.mkdir(parents=True)
        (self.bin / "gh").write_text(f'#!/bin/sh\necho "$@" >> "{self.gh_calls}"')
        (self.bin / "gh").chmod(0o755)
        self.env = {**os.environ, "RUNNER_TEMP": str(self.temp), "GITHUB_STEP_SUMMARY": str(folder / "summary.md")}
        self.setup_path = self.bin  # What the setup action installs.

    def check_out(self, branch="main"):
        shutil.rmtree(self.workspace, ignore_errors=True)
        git(self.origin, "clone", "--quiet", "--branch", branch, ".", self.workspace)

    def shell(self, script, **env):
        path = os.pathsep.join(map(str, [self.bin, self.setup_path, self.env["PATH"]]))
        variables = {**self.env, **env, "PATH": path}
        return subprocess.run(["bash", "-e", "-c", script], cwd=self.workspace, env=variables).returncode == 0

    def run(self, workflow):
        needs = {}
        for name, job in workflow["jobs"].items():
            is_well = all(earlier["result"] == "success" for earlier in needs.values())
            is_due = self._value(job["if"], {"needs": needs}) if "if" in job else is_well
            needs[name] = self.run_job(job, needs) if is_due else {"result": "skipped"}
        return {name: job["result"] for name, job in needs.items()}

    def run_job(self, job, needs):
        ((key, values),) = job.get("strategy", {}).get("matrix", {"": "${{ [0] }}"}).items()
        result = "success"
        for index, value in enumerate(self._value(values, {"needs": needs})):
            context = {"needs": needs, "steps": {}, "matrix": {key: value}, "strategy": {"job-index": index}}
            context["runner"] = {"temp": str(self.temp)}
            shutil.rmtree(self.temp)
            self.temp.mkdir()
            is_well = True
            for step in job["steps"]:
                if self._value(step["if"], context) if "if" in step else is_well:
                    context["steps"][step.get("id")] = done = self._step(step, context)
                    is_well &= done["outcome"] == "success" or step.get("continue-on-error", False)
            result = result if is_well else "failure"
        return {"result": result, "outputs": self._filled(job.get("outputs", {}), context)}

    def _step(self, step, context):
        (outputs := self.temp / "outputs").write_text("")
        is_well = True
        if "run" in step:
            is_well = self.shell(step["run"], **self._filled(step.get("env", {}), context), GITHUB_OUTPUT=str(outputs))
        else:
            self._action(step["uses"].partition("@")[0], self._filled(step.get("with", {}), context))
        written = dict(line.split("=", 1) for line in outputs.read_text().splitlines())
        return {"outcome": "success" if is_well else "failure", "outputs": written}

    def _action(self, action, given):
        if action == "actions/checkout":
            self.check_out()
        elif action == "actions/upload-artifact":
            (artifact := self.artifacts / given["name"]).mkdir()
            for path in filter(Path.exists, (self.workspace / line for line in given["path"].splitlines())):
                shutil.copytree(path, artifact, dirs_exist_ok=True) if path.is_dir() else shutil.copy(path, artifact)
        elif action == "actions/download-artifact":
            target = self.workspace / given.get("path", "")
            for artifact in self.artifacts.glob(given.get("pattern") or given["name"]):
                shutil.copytree(artifact, target / artifact.name if "pattern" in given else target, dirs_exist_ok=True)
        else:
            assert action == "./.github/actions/setup"

    def _filled(self, table, context):
        def text_of(found):
            return str(self._value(found[0], context))

        return {name: re.sub(r"\$\{\{.*?\}\}", text_of, str(text)) for name, text in table.items()}

    def _value(self, expression, context):
        def look_up(found):
            value = context
            for key in found[0].split("."):
                value = value.get(key, "") if value else ""
            return repr(value)

        source = re.sub(r"!(?!=)", "not ", expression.removeprefix("${{").removesuffix("}}").replace("&&", "and"))
        source = re.sub(r"\b(needs|steps|matrix|strategy|runner|github)(\.[\w-]+)+", look_up, source)
        functions = {
            "cancelled": lambda: False,
            "fromJSON": json.loads,
            "hashFiles": lambda name: name if (self.workspace / name).exists() else "",
        }
        return eval(source.strip(), functions)
