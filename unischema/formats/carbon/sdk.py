"""Finding Java and the CarbonData SDK's jars, and fetching the jars with Maven."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from unischema.errors import MissingDependencyError, StorageError, UsageError

SDK_VARIABLE = "CARBON_SDK_PATH"
JAVA_VARIABLE = "CARBON_JAVA_HOME"
SDK_VERSION = "2.3.0"

# From 23, Java lacks the security calls that the SDK's Hadoop makes.
_JAVA_VERSIONS = range(8, 23)
JAVA_REMEDY = f"Install a JDK (not only a JRE), best of Java 8, and point {JAVA_VARIABLE} at it."
# The SDK frees its buffers through the JDK's internals.
_OPENED_PACKAGES = ("java.lang", "java.nio", "sun.nio.ch", "jdk.internal.ref")
_SDK_REMEDY = f"Run `unischema fetch-carbon-sdk`, or name the jars' folder in {SDK_VARIABLE} or --carbon-sdk-path."
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>unischema</groupId>
  <artifactId>carbon-jars</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.carbondata</groupId>
      <artifactId>carbondata-sdk</artifactId>
      <version>{SDK_VERSION}</version>
    </dependency>
  </dependencies>
</project>
"""


def default_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "unischema" / f"carbondata-sdk-{SDK_VERSION}"


@dataclass(frozen=True)
class Places:
    """The configured paths of the jars and the JDK. They are sent to workers, whose environment may differ."""

    jars: str | None = None
    java_home: str | None = None

    @classmethod
    def from_environment(cls) -> Places:
        said = os.environ.get(SDK_VARIABLE), os.environ.get(JAVA_VARIABLE)
        return cls(*(os.path.abspath(os.path.expanduser(path)) if path else None for path in said))

    def here(self) -> Places:
        """These paths, with any that don't exist on this machine replaced by its own environment's."""
        own = Places.from_environment()
        return Places(
            self.jars if self.jars and os.path.exists(self.jars) else own.jars,
            self.java_home if self.java_home and os.path.exists(self.java_home) else own.java_home,
        )


def java_command(places: Places, source: Path, classes: Path) -> list[str]:
    """Compile a Java program against the SDK, into the folder `classes`, and return the command that runs it."""
    jars = _class_path(Path(places.jars or default_folder()))
    javac, version = _find_compiler(places.java_home or os.environ.get("JAVA_HOME"))
    compiling = [javac, "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", jars, "-d", classes, source]
    compiled = subprocess.run(list(map(str, compiling)), capture_output=True, text=True, errors="replace")
    if compiled.returncode:
        raise incomplete_sdk(next((line for line in compiled.stderr.splitlines() if "error" in line), ""))
    return [
        str(javac.with_name("java")),
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES if version > 8),
        "-XX:+UseSerialGC",
        "-XX:+DisplayVMOutputToStderr",
        f"-XX:ErrorFile={os.devnull}",
        "-Dfile.encoding=UTF-8",
        "-Duser.timezone=UTC",
        *("-cp", f"{classes}{os.pathsep}{jars}"),
        source.stem,
    ]


def _class_path(place: Path) -> str:
    """The jars in a folder, or one jar that holds them all."""
    if place.is_file() and place.suffix == ".jar":
        return str(place)
    if not any(place.glob("*carbondata*.jar")):
        raise MissingDependencyError(
            f"Reading CarbonData needs the jars of its SDK, and there are none in {place}. {_SDK_REMEDY}"
        )
    # Sorted, as some jars hold copies of each other's classes. Hive's has the most, so it comes last.
    jars = sorted(place.glob("*.jar"), key=lambda jar: (jar.name.startswith("hive-exec"), jar.name))
    return os.pathsep.join(map(str, jars))


def _find_compiler(home: str | None) -> tuple[Path, int]:
    javac = shutil.which("javac", path=os.path.join(home, "bin") if home else None)
    if javac is None:
        where = f"in {home}" if home else "on the PATH"
        raise MissingDependencyError(f"Reading CarbonData needs Java, and there is no javac {where}. {JAVA_REMEDY}")
    said = subprocess.run([javac, "-version"], capture_output=True, text=True, errors="replace")
    version = re.search(r"^javac (?:1\.)?(\d+)", said.stdout + said.stderr, re.MULTILINE)
    if version is None or int(version[1]) not in _JAVA_VERSIONS:
        raise MissingDependencyError(
            f"The CarbonData SDK runs on Java {_JAVA_VERSIONS[0]} to {_JAVA_VERSIONS[-1]}, but {javac} "
            f"{f'is of Java {version[1]}' if version else 'fails to start'}. {JAVA_REMEDY}"
        )
    return Path(javac).resolve(), int(version[1])


def incomplete_sdk(detail: str) -> MissingDependencyError:
    return MissingDependencyError(
        f"The CarbonData SDK didn't start: its jars may be incomplete, or not of release {SDK_VERSION}. "
        f"{_SDK_REMEDY} Java said: {detail}"
    )


def fetch(folder: Path) -> Path:
    """Fill a folder with the SDK and all that it needs. The folder appears only when it is whole."""
    folder = folder.expanduser().absolute()
    if (folder / f"carbondata-sdk-{SDK_VERSION}.jar").exists():
        return folder
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} holds something else. Name a new or empty folder for the jars.")
    maven = shutil.which("mvn")
    if maven is None:
        raise MissingDependencyError("Fetching the CarbonData SDK needs Maven. Install it, so that `mvn` runs.")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            Path(work, "pom.xml").write_text(_POM)
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=jars"]
            done = subprocess.run([maven, "-B", "-q", *goal], cwd=work, capture_output=True, text=True)
            if done.returncode:
                said = (done.stdout + done.stderr).strip().partition("\n")[0][:600]
                raise StorageError(f"Maven couldn't fetch the SDK ({said}). Check its settings, then try again.")
            Path(work, "jars").replace(folder)
    except OSError as error:
        if not (folder / f"carbondata-sdk-{SDK_VERSION}.jar").exists():  # unless a concurrent run fetched it
            raise StorageError(f"Can't write {folder} ({error}). Name another folder.") from None
    return folder
