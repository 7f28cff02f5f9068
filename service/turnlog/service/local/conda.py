"""Programs from conda-forge."""

import re
import sys
from pathlib import Path

from turnlog.service.local.cache import cache_folder, cached, download

JAVA_SPECS = ("openjdk=21.0.10", "maven=3.9.16")

# Without the optimising compiler a server starts with half the work, and has a lower peak speed.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=192m")


def conda_environment(*specs: str, title: str | None = None, dependencies: bool = True) -> Path:
    """The cached environment that holds these packages, each given as `name` or `name=version`."""
    name = re.sub(r"[^a-z0-9.]+", "-", " ".join(specs).lower())
    folder = cache_folder()

    def fill(stage: Path) -> None:
        # In a process of its own, the installer's threads and memory end with it, at once on Ctrl-C.
        command = [sys.executable, "-P", str(Path(__file__).with_name("conda_install.py")), *specs]
        command += ["--stage", str(stage), "--prefix", str(folder / name), "--downloads", str(folder / "downloads")]
        download(
            f"{title or ', '.join(specs)} from conda-forge",
            command if dependencies else [*command, "--no-dependencies"],
            stage,
            progress=lambda output: ["", *re.findall(r"\d+ of \d+ MB", output)][-1],
            advice="Check the network, or name a mirror in ~/.condarc, and run the command again.",
        )

    return cached(name, fill)


def java_environment() -> Path:
    return conda_environment(*JAVA_SPECS, title="Java 21 and Maven")


def java_home() -> Path:
    return java_environment() / "lib" / "jvm"


def java() -> Path:
    return java_environment() / "bin" / "java"
