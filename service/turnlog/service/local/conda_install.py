"""A script that installs conda-forge packages with py-rattler, through the user's mirror if one is configured."""

import argparse
import asyncio
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from rattler import Client, Config, Gateway, MatchSpec, VirtualPackage, install, solve

CHANNEL = "conda-forge"


def conda_settings() -> dict[str, Any]:
    """The user's conda and mamba settings; a later file overrides an earlier one."""
    places = ["/etc/conda/.condarc", "~/.config/conda/.condarc", "~/.conda/.condarc", "~/.condarc", "~/.mambarc"]
    settings: dict[str, Any] = {}
    for place in [*places, os.environ.get("CONDARC", "")]:
        if (file := Path(place).expanduser()).is_file():
            settings |= yaml.safe_load(os.path.expandvars(file.read_text())) or {}
    if alias := os.environ.get("CONDA_CHANNEL_ALIAS"):
        settings["channel_alias"] = alias
    return settings


def choose_channel(settings: Mapping[str, Any]) -> str:
    """Where these settings say that conda-forge is; just its name if they are silent."""
    if mirrors := (settings.get("mirrored_channels") or {}).get(CHANNEL):
        return str(mirrors[0])
    if base := (settings.get("custom_channels") or {}).get(CHANNEL) or settings.get("channel_alias"):
        return f"{base.rstrip('/')}/{CHANNEL}"
    listed = [channel.rstrip("/") for channel in settings.get("channels") or []]
    return next((channel for channel in listed if channel.endswith(f"/{CHANNEL}")), CHANNEL)


class _Megabytes:
    """The part of rattler's reporter protocol that concerns downloads; it skips the methods that are absent."""

    def __init__(self, total_bytes: int) -> None:
        self._total = total_bytes // 10**6
        self._received: list[int] = []
        self._shown = -1

    def on_download_start(self, cache_entry: int) -> int:
        self._received.append(0)
        return len(self._received) - 1

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        if (megabytes := sum(self._received) // 10**6) != self._shown:
            self._shown = megabytes
            print(f"{megabytes} of {self._total} MB", flush=True)


async def _install(options: argparse.Namespace) -> None:
    config = Config.load_from_default_locations("pixi")
    client = Client.from_config(config)
    gateway = Gateway.from_config(config, cache_dir=options.downloads / "conda-index", client=client)
    channel = choose_channel(conda_settings())
    records = await solve([channel], options.specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
    if options.no_dependencies:
        wanted = [MatchSpec(spec) for spec in options.specs]
        records = [record for record in records if any(spec.matches(record) for spec in wanted)]
    await install(
        records,
        options.stage,
        alternative_target_prefix=options.prefix,
        cache_dir=options.downloads / "conda",
        client=client,
        execute_link_scripts=False,
        show_progress=False,
        reporter=_Megabytes(sum(record.size or 0 for record in records)),  # type: ignore[arg-type]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--stage", type=Path, required=True, help="where to install")
    parser.add_argument("--prefix", required=True, help="where the environment will be moved to")
    parser.add_argument("--downloads", type=Path, required=True)
    parser.add_argument("--no-dependencies", action="store_true")
    code = 0
    try:
        asyncio.run(_install(parser.parse_args()))
    except Exception as error:
        print(f"{type(error).__name__}: {' '.join(str(error).split())}")
        code = 1
    sys.stdout.flush()
    # rattler's native threads may still hold Python objects, which makes an orderly interpreter exit unsafe.
    os._exit(code)


if __name__ == "__main__":
    main()
