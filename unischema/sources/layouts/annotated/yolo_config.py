"""The files that describe a YOLO dataset: Ultralytics' `data.yaml` and Darknet's `obj.data`."""

import re
from dataclasses import dataclass, field
from typing import Any

from unischema.archives.members import ARCHIVE_NAME
from unischema.errors import DataError, NotFoundError
from unischema.sources import files
from unischema.sources.labelling.matcher import FROM_ELSEWHERE, extension_of
from unischema.sources.labelling.root import Root
from unischema.sources.layouts.base import class_map
from unischema.sources.layouts.frames import check_keypoint_count
from unischema.storage import FileInfo, urls
from unischema.text import parse_yaml

CONFIG_EXTENSIONS = ("yaml", "yml", "data")

_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_KEYS = (*_SPLIT_KEYS, "path", "flip_idx", "kpt_shape", "names", "nc", "classes")
_MAX_UNNAMED_CLASSES = 100_000


@dataclass
class Config:
    splits: dict[str, list[str]] = field(default_factory=dict)
    """For each, the folders or lists of its images, as they are written."""
    names: list[str] = field(default_factory=list)
    base: str = ""
    keypoint_shape: tuple[int, int] | None = None
    mirrored_keypoints: list[int] | None = None
    unread: list[str] = field(default_factory=list)
    """Its other keys."""


def keypoint_shape(given: Any) -> tuple[int, int] | None:
    """None unless it is a number of keypoints, followed by 2 or 3."""
    is_pair = isinstance(given, list | tuple) and len(given) == 2 and all(type(each) is int for each in given)
    if not is_pair or given[1] not in (2, 3):
        return None
    check_keypoint_count(given[0], "kpt_shape")
    return given[0], given[1]


def read_config(root: Root, file: FileInfo) -> Config:
    name = files.shown(file.url)
    if extension_of(name) == "data":
        settings: Any = dict(
            re.findall(r"^(\w+)\s*=\s*(.*)$", "\n".join(line for _, line in root.lines(file.url)), re.M)
        )
    else:
        settings = parse_yaml(root.content(file), name, encoding=root.options.encoding)
    try:
        config = Config(base=str(settings.get("path") or ""), mirrored_keypoints=settings.get("flip_idx"))
        config.unread = [str(key) for key in settings if key not in _KEYS]
        for key in filter(settings.get, _SPLIT_KEYS):
            config.splits[key] = list(map(str, settings[key] if isinstance(settings[key], list) else [settings[key]]))
        if shape := settings.get("kpt_shape"):
            config.keypoint_shape = int(shape[0]), {2: 2, 3: 3}[shape[1]]
        names = settings.get("names") or []
        count = int(settings.get("nc") or settings.get("classes") or 0)
        if isinstance(names, dict):
            by_id = {int(key): value for key, value in names.items()}
            names = [by_id[class_id] for class_id in range(len(by_id))]
        names = names if isinstance(names, str) else list(names)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        raise DataError(
            "it isn't a YOLO dataset's description. It needs `train`, and `names` for the ids 0, 1, 2 and so on.",
            source=name,
        ) from None
    if config.keypoint_shape:
        check_keypoint_count(config.keypoint_shape[0], name)
    if isinstance(names, str):
        names = [line for _, line in root.lines(locate(root, names).url)]
    if count and names and count != len(names):
        raise DataError(f"it declares {count} classes, but names {len(names)}. Correct one.", source=name)
    if not names and not 0 <= count <= _MAX_UNNAMED_CLASSES:
        raise DataError(
            f"it declares {count:,} classes, and without `names` there may be at most {_MAX_UNNAMED_CLASSES:,}. "
            "Correct the number, or list the names.",
            source=name,
        )
    config.names = list(class_map(names or range(count), source=name).names)
    return config


def as_written(root: Root, path: str, folder: str) -> str | None:
    """The URL of a path that starts at `folder`. None if it leaves the store or the archive that holds the root."""
    url = files.resolve(path, folder)
    is_packed = any(map(ARCHIVE_NAME.search, root.url.split("/")))
    stays = url.startswith(f"{root.url}/") or (urls.scheme(url) == urls.scheme(root.url) and not is_packed)
    return url if stays else None


def locate(root: Root, path: str, base: str = "") -> FileInfo:
    """What a path stands for: the file that it names, if that exists.

    Paths are often written for another machine or working folder, such as Roboflow's `../train/images`. Then the
    longest end of the path that exists below the root is taken.
    """
    parts = [part for part in f"{base}/{path}".replace("\\", "/").split("/") if part not in ("", ".")]
    below = parts[len(parts) - parts[::-1].index("..") :] if ".." in parts else parts
    # Never shorten `test/images` to just `images`, which may be another folder if `test/images` is missing.
    is_folder_in_split = below[-1:] == ["images"] and not re.fullmatch(r"(\./)?images/?", path)
    ends = ["/".join(below[start:]) for start in range(len(below) - is_folder_in_split)]
    whole = path if not base or (FROM_ELSEWHERE.match(path) and not path.startswith("../")) else f"{base}/{path}"
    # Roboflow writes `../train/images` for a folder inside the root, so don't try such a path as it is written.
    first = [as_written(root, whole, root.url)] if base or not path.startswith("../") else []
    for url in (*filter(None, first), *map(root.resolve, (*ends, whole))):
        if root.storage.exists(url):
            return root.storage.stat(url)
    raise NotFoundError(f"{path!r} is neither in nor near {urls.redact(root.url)}. Correct the path, or set `images`.")
