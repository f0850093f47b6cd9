"""MNIST and FashionMNIST: found on disk or downloaded, and always checked by content."""

import gzip
import hashlib
import os
import zlib
from dataclasses import dataclass
from pathlib import Path

from gapcast.data.dataset import Dataset
from gapcast.errors import InputError
from gapcast.io.formats.arrays import parse_idx

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_SYSTEM_FOLDER = Path("/usr/share/datasets")
# The largest real file unpacks to 47 MB.
_MAX_BYTES = 64 * 2**20


@dataclass(frozen=True)
class ImageSet:
    url: str
    digests: tuple[str, ...]
    """SHA-256 of each of `FILES` once unpacked: distributions pack the same data differently."""


IMAGE_SETS = {
    "mnist": ImageSet(
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
    ),
    "fashion-mnist": ImageSet(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
    ),
}


def load_images(name: str, data_dir: Path | None = None) -> tuple[Dataset, Dataset]:
    """The training and test sets, with each image as a row of 784 bytes."""
    if data_dir is not None and not data_dir.is_dir():
        raise InputError(f"The data folder {data_dir} does not exist.")
    paths = {file: _locate(name, file, data_dir) for file in FILES}
    images, labels, test_images, test_labels = (
        parse_idx(path, _checked(path, name, file)) for file, path in paths.items()
    )
    return Dataset(images.reshape(-1, 784), labels), Dataset(test_images.reshape(-1, 784), test_labels)


def _locate(name: str, file: str, data_dir: Path | None) -> Path:
    for root in filter(None, [data_dir, _SYSTEM_FOLDER]):
        for path in (root / name / f"{file}.gz", root / name / file):
            if path.is_file():
                return path
    return _download(name, file)


def _download(name: str, file: str) -> Path:
    import pooch

    mirror = os.environ.get("GAPCAST_MIRROR")
    base = f"{mirror.rstrip('/')}/{name}" if mirror else IMAGE_SETS[name].url
    cache = Path(os.environ.get("GAPCAST_CACHE") or pooch.os_cache("gapcast")) / name

    # Pooch moves the file into the cache only if this returns, so a bad download is never kept.
    def download_and_check(url: str, output: str, store: object) -> None:
        pooch.HTTPDownloader(timeout=30)(url, output, store)
        _checked(Path(output), name, file, url)

    store = pooch.create(cache, f"{base}/", registry={f"{file}.gz": None})
    try:
        return Path(store.fetch(f"{file}.gz", downloader=download_and_check))
    except OSError as error:
        raise InputError(
            f"Could not download {base}/{file}.gz ({type(error).__name__}). "
            f"Put the four files in a folder named {name}, and pass the folder above it as --data-dir."
        ) from error


def _checked(path: Path, name: str, file: str, url: str | None = None) -> bytes:
    source = url or str(path)
    try:
        with (gzip.open if source.endswith(".gz") else open)(path, "rb") as stream:
            content: bytes = stream.read(_MAX_BYTES)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{source} is damaged: {error}") from error
    digest = hashlib.sha256(content).hexdigest()
    if digest != IMAGE_SETS[name].digests[FILES.index(file)]:
        owners = [other for other, images in IMAGE_SETS.items() if other != name and digest in images.digests]
        problem = f"it belongs to {owners[0]}" if owners else "its checksum is wrong"
        raise InputError(f"{source} is not {name}'s {file}: {problem}.")
    return content
