import gzip
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from gapcast import InputError
from gapcast.data.images import FILES, load_images


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server over an empty folder, and the paths that it was asked for."""
    root, requests = tmp_path / "mirror", []
    (root / "mnist").mkdir(parents=True)

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("GAPCAST_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("gapcast.data.images._SYSTEM_FOLDER", tmp_path / "absent")
        yield root / "mnist", requests
        server.shutdown()


def test_mnist_from_a_data_folder(data_dir):
    train, test = load_images("mnist", data_dir)
    assert (train.features.shape, test.features.shape) == ((60_000, 784), (10_000, 784))
    assert train.labels[:5].tolist() == [5, 0, 4, 1, 9]


def test_fashion_mnist_from_debians_package_when_the_folder_lacks_it(fashion_dir, tmp_path):
    train, _ = load_images("fashion-mnist", tmp_path)
    assert np.bincount(train.labels).tolist() == [6000] * 10


def test_unpacked_files_are_read_too(data_dir, tmp_path):
    (tmp_path / "mnist").mkdir()
    for file in FILES:
        (tmp_path / "mnist" / file).write_bytes(
            gzip.decompress((data_dir / "mnist" / f"{file}.gz").read_bytes())
        )
    assert len(load_images("mnist", tmp_path)[1].labels) == 10_000


def test_one_set_is_never_taken_for_the_other(data_dir, tmp_path):
    (tmp_path / "fashion-mnist").symlink_to(data_dir / "mnist")
    with pytest.raises(InputError, match="it belongs to mnist"):
        load_images("fashion-mnist", tmp_path)


def test_a_download_is_cached(mirror, data_dir):
    folder, requests = mirror
    shutil.copytree(data_dir / "mnist", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for _ in range(2):
        assert load_images("mnist")[0].labels[0] == 5
    assert sorted(requests) == sorted(f"/mnist/{file}.gz" for file in FILES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"other data"), "checksum is wrong"),
        (gzip.compress(bytes(1000))[:-9], "damaged"),
        (b"<html>Sign in</html>", "damaged"),
        (None, "Could not download"),
    ],
    ids=["wrong", "truncated", "not gzip", "missing"],
)
def test_a_bad_download_is_refused_and_not_kept(mirror, tmp_path, content, message):
    if content:
        (mirror[0] / f"{FILES[0]}.gz").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_images("mnist")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
