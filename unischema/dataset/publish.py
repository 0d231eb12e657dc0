"""Publishing: making the folder's visible files match the latest manifest, for engines that read folders."""

import contextlib
from collections.abc import Callable, Collection, Iterable

from unischema.dataset.folder import COMMON_METADATA, PART_NAME, SUCCESS, DatasetFolder
from unischema.dataset.metadata.manifest import Manifest
from unischema.dataset.metadata.parts import Part
from unischema.dataset.petastorm_metadata import common_metadata
from unischema.errors import CorruptDatasetError, NotFoundError
from unischema.schema import Unischema
from unischema.storage import urls
from unischema.threads import STORE_THREADS, map_in_threads


def publish(folder: DatasetFolder) -> bool:
    """Returns whether any file had to change. Safe to repeat, and to run beside other publishers."""
    changed = False
    manifest = folder.resolve()
    while manifest.layout == "native":
        try:
            changed |= _publish_version(folder, manifest)
        except (CorruptDatasetError, NotFoundError):
            # A newer version's publisher may have retired the missing part, or a purge deleted a temporary file.
            if folder.versions()[-1] == manifest.version:
                raise
        newest = folder.versions()[-1]
        if newest == manifest.version:
            break
        manifest = folder.read_manifest(newest)
    return changed


def _publish_version(folder: DatasetFolder, manifest: Manifest) -> bool:
    storage = folder.storage
    wanted = {part.path for part in manifest.parts}
    in_parts = [each for name, each in manifest.schema.fields.items() if name not in manifest.detached]
    schema = Unischema(manifest.schema.name, in_parts)
    markers = {
        COMMON_METADATA: common_metadata(schema, {part.path: len(part.rows) for part in manifest.parts}),
        SUCCESS: b"%d\n" % manifest.version,
    }
    visible = _visible_sizes(folder)

    def is_in_place(part: Part) -> bool:
        # A store that moves by copying may show a copy that is still running, or that has failed.
        return _is_whole(part, visible.get(part.path))

    outdated = _named_before(folder, manifest.version, visible.keys() - wanted)
    absent = [part for part in manifest.parts if not is_in_place(part)]
    if not outdated and not absent and all(_holds(folder, *marker) for marker in markers.items()):
        return False
    storage.delete(folder.path(SUCCESS))
    if manifest.parent and manifest.drops_parts:  # the parent may have parts that were never published
        outdated |= {part.path: part for part in folder.read_manifest(manifest.parent).parts if part.path not in wanted}
    _for_each(folder, outdated.values(), lambda part: _retire(folder, part, is_in_place(part)))
    _for_each(folder, absent, lambda part: _move_in(folder, part))
    for name, content in markers.items():
        storage.write(folder.path(name), content)
    return True


def _visible_sizes(folder: DatasetFolder) -> dict[str, int]:
    sizes = {urls.basename(entry.url): entry.size for entry in folder.storage.children(folder.url)}
    return {name: size for name, size in sizes.items() if PART_NAME.fullmatch(name)}


def _named_before(folder: DatasetFolder, version: int, paths: Collection[str]) -> dict[str, Part]:
    """Of these paths, the parts that an earlier manifest lists. Other paths are a newer version's, or foreign."""
    named: dict[str, Part] = {}
    for earlier in range(version - 1, 0, -1):
        if len(named) == len(paths):
            break
        named |= {part.path: part for part in folder.read_manifest(earlier).parts if part.path in paths}
    return named


def _holds(folder: DatasetFolder, name: str, content: bytes) -> bool:
    try:
        return folder.storage.read(folder.path(name)) == content
    except NotFoundError:
        return False


def _retire(folder: DatasetFolder, part: Part, is_published: bool) -> None:
    live, retired = folder.path(part.path), folder.retired_url(part.path)
    # Parts only leave staging, so look there first.
    for place in filter(None, (None if is_published else folder.staged_url(part.path), live)):
        with contextlib.suppress(NotFoundError):
            is_whole = is_published or _is_whole(part, folder.storage.stat(place).size)
            if not is_whole and _is_whole(part, _size(folder, retired)):
                folder.storage.delete(place)
            else:
                folder.storage.move(place, retired)


def _move_in(folder: DatasetFolder, part: Part) -> None:
    live = folder.path(part.path)
    with contextlib.suppress(NotFoundError):  # another publisher may have moved it
        folder.storage.move(folder.staged_url(part.path) or live, live)
    if not _is_whole(part, size := _size(folder, live)):
        state = "is missing" if size is None else f"has {size:,} bytes instead of {part.size:,}"
        raise CorruptDatasetError(
            f"this part of the latest version {state}. Restore it from a copy, or overwrite the dataset.",
            source=urls.redact(live),
        )


def _size(folder: DatasetFolder, url: str) -> int | None:
    try:
        return folder.storage.stat(url).size
    except NotFoundError:
        return None


def _is_whole(part: Part, size: int | None) -> bool:
    return size in (part.size, -1)


def _for_each(folder: DatasetFolder, parts: Iterable[Part], action: Callable[[Part], None]) -> None:
    threads = STORE_THREADS if folder.storage.backend(folder.url).remote else 1
    map_in_threads(action, sorted(parts, key=lambda part: part.path), threads)
