"""Processes that run a framework, and the manual's code for them."""

import os
import re
import subprocess
from pathlib import Path


def from_manual(section: str, language: str) -> str:
    page = (Path(__file__).parents[3] / "docs/frameworks.md").read_text()
    found = re.search(rf"## {section}\n.*?```{language}\n(.*?)```", page, re.DOTALL)
    assert found
    return found[1]


class Replicas:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, *words: str, **variables: str) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(words, cwd=self.directory, env={**os.environ, **variables})
        self.processes[process.pid] = process
        return process

    def of_node(self, node: str) -> subprocess.Popen[bytes]:
        return self.processes[int(node.split(":")[1])]

    def lines(self, name: str) -> list[str]:
        file = self.directory / name
        return file.read_text().splitlines() if file.exists() else []

    def close(self) -> None:
        for process in reversed(self.processes.values()):
            process.kill()
            process.wait()
