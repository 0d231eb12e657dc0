"""Finding the label files that lie unread although their images have no labels."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from unischema.sources.ignored import is_hidden
from unischema.sources.inputs import Input, InputFault, Listing
from unischema.sources.labelling.image_files import IMAGE_EXTENSIONS
from unischema.sources.labelling.matcher import extension_of, without_extension
from unischema.storage import urls
from unischema.text.decoding import composed

LABEL_EXTENSIONS = frozenset({"txt", "cls", "label", "xml", "json", "csv", "mat", "pts", "yaml", "yml", "npy", "npz"})


def name_of(url: str) -> str:
    """What an image's name shares with that of its label file: `a`, for `A.jpg`, `a.txt` and `a.jpg.txt`."""
    stem = without_extension(composed(urls.basename(url)).casefold())
    return without_extension(stem) if extension_of(stem) in IMAGE_EXTENSIONS else stem


def unread_labels(unlabelled: Iterable[str], images: Iterable[str], unread: Iterable[str]) -> dict[str, str]:
    """By the URL of an unlabelled image, an unread file with its name.

    If several `images` have that name, only a file in the image's own folder counts.
    """
    files = {name_of(url): url for url in unread if not is_hidden("/".join(url.split("/")[-2:]))}
    if not files:
        return {}
    counts = Counter(map(name_of, set(images)))
    beside = {(posixpath.dirname(url), name_of(url)): url for url in files.values()}
    found = {
        url: files.get(name) if counts[name := name_of(url)] <= 1 else beside.get((posixpath.dirname(url), name))
        for url in unlabelled
    }
    return {url: file for url, file in found.items() if file}


def with_unread_labels(listings: list[Listing], found: Mapping[str, str]) -> list[Listing]:
    """The same listings, in which each image that `unread_labels` has found is a reject."""

    def checked(each: Input) -> Input:
        if each.problem or not each.files or each.files[0].url not in found:
            return each
        reason = (
            f"it has no labels, but {urls.redact(found[each.files[0].url])} has its name and isn't read. If that file "
            "holds its labels, put it where the job reads them, or change the job; if not, remove it."
        )
        return replace(each, problem=InputFault(reason))

    return [replace(listing, inputs=list(map(checked, listing.inputs))) for listing in listings] if found else listings
