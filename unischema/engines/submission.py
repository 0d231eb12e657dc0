"""The settings that spark-submit would end up with, found without starting Java."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from unischema.errors import UsageError
from unischema.storage import urls

SparkOption = tuple[str, ...]
"""A flag, or an option and its value."""

_FLAGS = {"--verbose", "-v", "--supervise", "--load-spark-defaults"}
_SETTING_OF = {
    "--master": "spark.master",
    "--remote": "spark.remote",
    "--deploy-mode": "spark.submit.deployMode",
    "--name": "spark.app.name",
    "--py-files": "spark.submit.pyFiles",
    "--files": "spark.files",
    "--archives": "spark.archives",
    "--jars": "spark.jars",
}
_OPTIONS = {
    *_SETTING_OF,
    *("--conf", "-c", "--properties-file", "--extra-properties-file", "--proxy-user", "--packages"),
    *("--exclude-packages", "--repositories", "--driver-memory", "--driver-cores", "--driver-java-options"),
    *("--driver-library-path", "--driver-class-path", "--executor-memory", "--executor-cores"),
    *("--total-executor-cores", "--num-executors", "--principal", "--keytab", "--queue"),
}
CLIENT_OPTIONS = {*_SETTING_OF, "--conf", "-c", "--properties-file"} - {"--master", "--deploy-mode"}
"""The options that apply to a Spark Connect client."""


def split_options(arguments: Iterable[str]) -> tuple[list[SparkOption], list[str]]:
    """Spark's options, and the other words. All that follows a script is the script's."""
    options: list[SparkOption] = []
    rest: list[str] = []
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if word in _FLAGS:
            options.append((word,))
        elif name not in _OPTIONS or (rest and rest[0].endswith(".py")):
            rest.append(word)
        elif equals or (value := next(words, "")):
            options.append((name, value))
        else:
            raise UsageError(f"Spark's option {name} needs a value.")
    return options, rest


def own_options() -> list[SparkOption]:
    """The options with which this process would launch Spark."""
    return split_options(shlex.split(os.environ.get("PYSPARK_SUBMIT_ARGS", "")))[0]


def settings_of(options: Sequence[SparkOption], environment: Mapping[str, str]) -> dict[str, str]:
    """In spark-submit's order: options beat `--conf`, which beats files, which beat variables."""

    def values(*names: str) -> list[str]:
        return [option[-1] for option in options if option[0] in names]

    variables = {"spark.master": "MASTER", "spark.submit.deployMode": "DEPLOY_MODE", "spark.remote": "SPARK_REMOTE"}
    settings = {name: environment[variable] for name, variable in variables.items() if environment.get(variable)}
    files, home = values("--properties-file")[-1:], environment.get("SPARK_HOME")
    folder = environment.get("SPARK_CONF_DIR") or (home and os.path.join(home, "conf"))
    if folder and (not files or values("--load-spark-defaults")):
        files.insert(0, os.path.join(folder, "spark-defaults.conf"))
    for file in (*files, *values("--extra-properties-file")):
        with contextlib.suppress(OSError):  # spark-submit will report an unreadable file
            settings |= _properties(Path(file).read_text(errors="replace"))
    settings |= dict(text.partition("=")[::2] for text in values("--conf", "-c"))
    return settings | {_SETTING_OF[option[0]]: option[1] for option in options if option[0] in _SETTING_OF}


def _properties(text: str) -> dict[str, str]:
    lines = re.findall(r"^[ \t]*([^#!\s][^\s=:]*)[ \t]*[=:]?(.*)", re.sub(r"(?<=\S| )\\\n\s*", "", text), re.MULTILINE)
    return {name: re.sub(r"\\([^tnru])", r"\1", value.strip()) for name, value in lines}


def is_cluster_mode(settings: Mapping[str, str]) -> bool:
    return settings.get("spark.submit.deployMode") == "cluster"


def is_yarn_driver() -> bool:
    """Whether this process is a driver in one of YARN's containers."""
    return "SPARK_YARN_STAGING_DIR" in os.environ and "PYSPARK_GATEWAY_PORT" in os.environ


def check_outlasts_driver(url: str) -> None:
    """Refuse a path inside the YARN driver's container, which is deleted. Relative paths resolve to there."""
    if is_yarn_driver() and url.startswith("/"):
        folders = [os.getcwd(), *filter(None, os.environ.get("LOCAL_DIRS", "").split(","))]
        if any(Path(url).is_relative_to(folder) for folder in folders):
            raise UsageError(f"{url} lies in the driver's container, which YARN deletes. {SHARE_IT}")


def check_shared(what: str, url: str) -> None:
    """Refuse a relative path or a memory URL, which in cluster deploy mode would be local to the driver."""
    scheme = urls.scheme(urls.normalize(url))
    if scheme == "memory" or (scheme == "file" and not url.lower().startswith(("/", "file:/"))):
        raise UsageError(
            f"{what} is {url}, but in cluster deploy mode the driver runs on another machine, in a folder that is "
            f"deleted afterwards. {SHARE_IT}"
        )


SHARE_IT = "Give a URL on HDFS or an object store, or the absolute path of a disk that every node mounts."
