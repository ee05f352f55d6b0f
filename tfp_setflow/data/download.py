"""Fetches the official ModelNet40 archive."""

import os
import tempfile
import zipfile
import zlib
from pathlib import Path

import pooch
import tqdm

from tfp_setflow.io.atomic import atomic_write

OFFICIAL_URL = "https://modelnet.cs.princeton.edu/ModelNet40.zip"
# Princeton's archive as third parties report it; we have not checked this against a download.
OFFICIAL_SHA256 = "42dc3e656932e387f554e25a4eb2cc0e1a1bd3ab54606e2a9eae444c60e536ac"

_ROOT = "ModelNet40"


def download_modelnet(
    directory: str | os.PathLike[str], url: str = OFFICIAL_URL, sha256: str = OFFICIAL_SHA256
) -> Path:
    """Returns `directory`/ModelNet40, first downloading, verifying and unpacking it if it is not there."""
    folder = Path(directory).expanduser() / _ROOT
    if not (folder.is_dir() and any(folder.iterdir())):
        _unpack(_fetch(url, sha256, folder.parent), folder)
    return folder


def _fetch(url: str, sha256: str, directory: Path) -> Path:
    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**20)
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", f"{_ROOT}.zip", directory, downloader=downloader))
    except OSError as error:
        raise OSError(
            f"could not download {url} into {directory} ({error}). Try again, or fetch it yourself and unpack it there"
        ) from error
    except ValueError as error:
        raise ValueError(
            f"the download from {url} does not have the SHA-256 {sha256}, so it was discarded. "
            f"Try again, or unpack a copy that you trust into {directory}"
        ) from error


def _unpack(archive_path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(archive_path) as archive:
            members = [name for name in archive.namelist() if name.startswith(f"{_ROOT}/")]
            if not members:
                raise ValueError(f"{archive_path} has no {_ROOT}/ folder, so it is not the official archive")
            with atomic_write(folder) as temporary, tempfile.TemporaryDirectory(dir=temporary.parent) as staging:
                archive.extractall(staging, tqdm.tqdm(members, desc="Unpacking", unit="file"))
                Path(staging, _ROOT).rename(temporary)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{archive_path} is not a readable zip archive ({error}): check the URL") from error
