"""Loads and runs the programs of docs/examples."""

import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def load(name):
    """A fresh copy of the program's names."""
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / name)))


def command(name, *arguments):
    return [sys.executable, str(EXAMPLES / name), *map(str, arguments)]


def run(name, *arguments, typed=""):
    return subprocess.run(command(name, *arguments), input=typed, capture_output=True, text=True, timeout=60)
