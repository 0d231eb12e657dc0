"""Committing a version: creating its manifest, only if no one else has."""

from unischema.dataset.folder import DatasetFolder
from unischema.dataset.metadata.manifest import Manifest
from unischema.errors import CommitUnknownError, NotFoundError, StorageError, UsageError


def check_can_commit(folder: DatasetFolder, single_writer: bool) -> None:
    # Probe the store even for a single writer: the storage remembers the answer, and creates manifests accordingly.
    if not folder.storage.has_exclusive_create(folder.url) and not single_writer:
        raise UsageError(
            f"The store of {folder} can't create a file only if it is absent, so two writers could lose each "
            "other's rows. If only one job ever writes here at a time, say so with `single_writer: true`."
        )


def commit(folder: DatasetFolder, manifest: Manifest) -> bool:
    """Commit the manifest. Returns False if another writer committed that version first."""
    url, content = folder.manifest_url(manifest.version), manifest.to_bytes()
    fault: Exception | None = None
    try:
        if folder.storage.create_if_absent(url, content):
            return True
    except (NotFoundError, StorageError) as error:  # a purge deletes the temporary files of other writers
        fault = error
    # Read the manifest back to learn who won. A retried request is refused if its first attempt succeeded, and a writer
    # that lost the race can get any error.
    try:
        return folder.storage.read(url) == content
    except (NotFoundError, StorageError) as error:
        raise CommitUnknownError(
            f"Version {manifest.version} of {folder} may or may not be committed. {fault or error} "
            "Nothing was deleted: run the same job again, and it will find out."
        ) from None
