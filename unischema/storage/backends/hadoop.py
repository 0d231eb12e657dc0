"""Spark's and Hadoop's settings: `fs.s3a.*` as options for s3fs, and HDFS's umask."""

import os
import re
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from unischema.errors import UsageError
from unischema.storage.settings import HADOOP_S3

UMASK = "fs.permissions.umask-mode"
_REFERENCE = re.compile(r"\$\{(env\.)?([^}:]+)(?::-([^}]*))?\}")
_CREDENTIALS = {"access.key": "key", "secret.key": "secret", "session.token": "token"}
_ENCRYPTION = {"AES256": "AES256", "SSE-S3": "AES256", "SSE-KMS": "aws:kms", "DSSE-KMS": "aws:kms:dsse"}
# Bucket names may hold dots, so the bucket's name is whatever precedes a known setting.
_PER_BUCKET = re.compile(
    r"bucket\.(.+?)\.((?:access|secret)\.key|session\.token|endpoint(?:\.region)?|path\.style\.access"
    r"|connection\.ssl\.enabled|aws\.credentials\.provider|requester\.pays\.enabled|proxy\.(?:host|port)"
    r"|encryption\.(?:algorithm|key)|server-side-encryption(?:-algorithm|\.key))"
)


def s3_options(spark_conf: Mapping[str, str]) -> dict[str, Any]:
    """`storage_options` for these settings and core-site.xml's. Options merged with them take precedence."""
    settings = core_site()
    for prefix in ("fs.s3a.", "spark.hadoop.fs.s3a."):
        settings |= {
            name.removeprefix("spark.hadoop."): str(value)
            for name, value in spark_conf.items()
            if name.startswith(prefix)
        }
    shared: dict[str, str] = {}
    buckets: dict[str, dict[str, str]] = {"": {}}
    for name, value in settings.items():
        if name.startswith("fs.s3a."):
            short, value = name.removeprefix("fs.s3a."), _expand(value, settings).strip()
            if match := _PER_BUCKET.fullmatch(short):
                buckets.setdefault(match[1], {})[match[2]] = value
            else:
                shared[short] = value
    found = {bucket: _translate(shared | own) for bucket, own in buckets.items()}
    return {HADOOP_S3: found} if any(found.values()) else {}


def umask(options: Mapping[str, Any]) -> int:
    """The permissions that new files on HDFS must not have, as set in octal or as `u=rwx,g=rx,o=`."""
    given = options.get(UMASK, core_site(options.get("config_dir")).get(UMASK) or "022")
    if re.fullmatch("[0-7]{1,4}", text := str(given).strip()) and isinstance(given, str):
        return int(text, 8) & 0o777
    allowed = 0
    for clause in text.split(","):
        if not (match := re.fullmatch(r"([ugoa]*)([=+-])([rwx]*)", clause.strip())):
            raise UsageError(f'{UMASK} must be text such as "027" or "u=rwx,g=rx,o=", not {given!r}.')
        users = sum({"u": 0o100, "g": 0o10, "o": 1}[who] for who in set((match[1] or "a").replace("a", "ugo")))
        bits = users * sum({"r": 4, "w": 2, "x": 1}[right] for right in set(match[3]))
        allowed = {"=": allowed & ~(users * 7) | bits, "+": allowed | bits, "-": allowed & ~bits}[match[2]]
    return 0o777 & ~allowed


def core_site(folder: str | None = None) -> dict[str, str]:
    """The properties of core-site.xml in a folder, or else in HADOOP_CONF_DIR or HADOOP_HOME."""
    home = os.environ.get("HADOOP_HOME")
    folder = folder or os.environ.get("HADOOP_CONF_DIR") or (home and os.path.join(home, "etc", "hadoop"))
    path = folder and os.path.join(folder, "core-site.xml")
    return _properties(path) if path and os.path.exists(path) else {}


def _properties(path: str, including: tuple[str, ...] = ()) -> dict[str, str]:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise UsageError(f"Can't read {path} ({error}). Mend it, or unset HADOOP_CONF_DIR.") from None
    found = {}
    for element in root.iter():
        if element.tag == "property":
            name = element.findtext("name") or element.get("name", "")
            found[name.strip()] = element.findtext("value") or element.get("value", "")
        elif element.tag == "{http://www.w3.org/2001/XInclude}include":
            other = os.path.join(os.path.dirname(path), element.get("href", "").removeprefix("file://"))
            other = os.path.abspath(other)
            if os.path.isfile(other) and other not in including:
                found |= _properties(other, (*including, other))
    return found


def _expand(value: str, settings: Mapping[str, str]) -> str:
    def replacement(match: re.Match[str]) -> str:
        source = os.environ if match[1] else settings
        return source.get(match[2]) or (match[0] if match[3] is None else match[3])

    for _ in range(20):  # Hadoop's own limit on nesting
        value = _REFERENCE.sub(replacement, value)
    return value


def _translate(s3a: Mapping[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {ours: s3a[name] for name, ours in _CREDENTIALS.items() if s3a.get(name)}
    if s3a.get("aws.credentials.provider", "").split(",")[0].strip().endswith("AnonymousAWSCredentialsProvider"):
        options = {"anon": True}
    secure = s3a.get("connection.ssl.enabled", "true").lower() != "false"
    if endpoint := s3a.get("endpoint"):
        scheme = "" if "://" in endpoint else "https://" if secure else "http://"
        options["endpoint_url"] = scheme + endpoint
    elif not secure:
        options["use_ssl"] = False
    if region := s3a.get("endpoint.region"):
        options["client_kwargs"] = {"region_name": region}
    if style := {"true": "path", "false": "virtual"}.get(s3a.get("path.style.access", "").lower()):
        # A bucket's name can't be prefixed to an IP address, so the Java SDK always uses path style for one.
        is_address = re.search(r"://([\d.]+|\[.*\])(:|/|$)", options.get("endpoint_url", ""))
        options["config_kwargs"] = {"s3": {"addressing_style": "path" if is_address else style}}
    if host := s3a.get("proxy.host"):
        proxy = f"http://{host}:{s3a.get('proxy.port') or (443 if secure else 80)}"
        options.setdefault("config_kwargs", {})["proxies"] = {"http": proxy, "https": proxy}
    if s3a.get("requester.pays.enabled", "").lower() == "true":
        options["requester_pays"] = True
    if algorithm := s3a.get("encryption.algorithm") or s3a.get("server-side-encryption-algorithm"):
        # An unknown algorithm is left for the S3 backend to refuse, so that a job that never uses S3 still runs.
        extra = {"ServerSideEncryption": _ENCRYPTION.get(algorithm, algorithm)}
        key = s3a.get("encryption.key") or s3a.get("server-side-encryption.key")
        if key and algorithm in ("SSE-KMS", "DSSE-KMS"):
            extra["SSEKMSKeyId"] = key
        options["s3_additional_kwargs"] = extra
    return options
