"""Artifacts by their Maven names. Maven itself fetches them, so ~/.m2/settings.xml applies in full."""

import hashlib
import os
import shutil
import ssl
import struct
import zipfile
from collections.abc import Sequence
from pathlib import Path

from turnlog.service.local.cache import cache_folder, cached, download
from turnlog.service.local.conda import java_environment, java_home

_DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"
_TRUST_PASSWORD = "changeit"


def maven_jars(name: str, title: str, *artifacts: str) -> Path:
    """A cached folder with the jars of these `group:artifact:version` names and of all that they need to run."""

    def fill(stage: Path) -> None:
        (stage / "pom.xml").write_text(_project(artifacts))
        _run_maven(title, stage, "copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=jars")

    return cached(name, fill) / "jars"


def maven_zip(name: str, title: str, artifact: str) -> Path:
    """A cached folder with the contents of the zip of this `group:artifact:version` name."""

    def fill(stage: Path) -> None:
        (stage / "pom.xml").write_text(_project([]))
        _run_maven(title, stage, "copy", f"-Dartifact={artifact}:zip", "-DoutputDirectory=zip")
        for archive in (stage / "zip").iterdir():
            with zipfile.ZipFile(archive) as contents:
                contents.extractall(stage / "contents")
        shutil.rmtree(stage / "zip")

    return cached(name, fill) / "contents"


def _project(artifacts: Sequence[str]) -> str:
    names = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    dependencies = "".join(f"<dependency>{names.format(*name.split(':'))}</dependency>" for name in artifacts)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{names.format('turnlog', 'local-servers', 1)}"
        f"<packaging>pom</packaging><dependencies>{dependencies}</dependencies></project>"
    )


def _run_maven(title: str, stage: Path, goal: str, *arguments: str) -> None:
    java_options = ["-XX:TieredStopAtLevel=1"]
    # A fresh JDK does not know the authorities that this machine trusts, such as that of a company's mirror.
    if certificates := ssl.create_default_context().get_ca_certs(binary_form=True):
        (stage / "trust.jks").write_bytes(_trust_store(certificates))
        java_options += [
            "-Djavax.net.ssl.trustStore=trust.jks",
            f"-Djavax.net.ssl.trustStorePassword={_TRUST_PASSWORD}",
        ]
    java_options.append(os.environ.get("MAVEN_OPTS", ""))
    download(
        f"{title} with Maven",
        [
            java_environment() / "bin" / "mvn",
            "--batch-mode",
            "--strict-checksums",
            "--update-snapshots",  # Otherwise Maven remembers a failed download for a day.
            f"-Dmaven.repo.local={cache_folder() / 'downloads' / 'maven'}",
            f"{_DEPENDENCY_PLUGIN}:{goal}",
            *arguments,
        ],
        stage,
        progress=lambda output: f"{output.count('Downloaded from')} files",
        advice="Check the network, or name a mirror or proxy in ~/.m2/settings.xml, and run the command again.",
        env={**os.environ, "JAVA_HOME": str(java_home()), "MAVEN_OPTS": " ".join(java_options)},
    )


def _trust_store(certificates: Sequence[bytes]) -> bytes:
    """DER certificates in Java's JKS format. keytool would take one JVM start for each."""

    def text(value: str) -> bytes:
        return struct.pack(">H", len(value)) + value.encode()

    trusted_certificate, no_date = struct.pack(">I", 2), bytes(8)
    store = struct.pack(">III", 0xFEEDFEED, 2, len(certificates))
    for number, der in enumerate(certificates):
        store += trusted_certificate + text(str(number)) + no_date + text("X.509") + struct.pack(">I", len(der)) + der
    salt = _TRUST_PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite"  # Fixed by the format.
    return store + hashlib.sha1(salt + store, usedforsecurity=False).digest()
