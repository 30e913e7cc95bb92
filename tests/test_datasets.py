"""Data sets in each format, made here."""

import functools
import gzip
import hashlib
import http.server
import io
import re
import shutil
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, flags, refused

from zoo.envs import EnvError, datasets, downloads

RNG = np.random.default_rng(0)
X, Y = RNG.integers(0, 256, (30, 6, 5), np.uint8), np.arange(30, dtype=np.uint8) % 3
CLEAN = {"x_train": X[:20], "y_train": Y[:20], "x_test": X[20:], "y_test": Y[20:]}
QUICK = "continual", "none", "permuted-mnist", *flags(tasks=1)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def idx_folder(folder="idx", splits=("train", "t10k"), suffix=".gz", dash="-"):
    Path(folder).mkdir(parents=True)
    for split in splits:
        for kind, key in (("images", "x"), ("labels", "y")):
            array = CLEAN[f"{key}_{split.replace('t10k', 'test')}"]
            content = gzip.compress(idx(array)) if suffix else idx(array)
            Path(folder, f"{split}-{kind}{dash}idx{array.ndim}-ubyte{suffix}").write_bytes(content)
    return folder


def npz(**changes):
    np.savez("my.npz", **{k: v for k, v in {**CLEAN, **changes}.items() if v is not None})
    return "my.npz"


def assert_clean(data):
    for key, array in CLEAN.items():
        np.testing.assert_array_equal(getattr(data, key), array[:, None] if "x" in key else array)
    assert (data.classes, data.scale, data.notes) == (3, 255, [])


@pytest.mark.parametrize("options", [{}, {"suffix": "", "dash": "."}, {"folder": "idx/MNIST/raw"}])
def test_idx_files(options):
    Path(idx_folder(**options), "._train-images-idx3-ubyte.gz").write_text("left by macOS")
    assert_clean(datasets.load("mnist", "idx"))


@pytest.mark.parametrize(
    ("letter", "convert"),
    [
        ("x", lambda x: x),
        ("x", lambda x: x.astype(np.float64)),
        ("x", lambda x: x[..., None]),
        ("x", lambda x: x[:, None]),
        ("y", lambda y: y[:, None].astype(float)),
        ("y", lambda y: np.eye(3)[y]),
        ("y", lambda y: 10 * y + 1),
        ("y", lambda y: np.array(["cat", "dog", "eel"])[y]),
    ],
)
def test_an_npz_as_people_save_it(letter, convert):
    changes = {key: convert(array) for key, array in CLEAN.items() if key[0] == letter}
    assert_clean(datasets.load("mnist", npz(**changes)))


def test_inputs_that_are_scaled_already_stay():
    assert datasets.load("mnist", npz(x_train=X[:20] / 255, x_test=X[20:] / 255)).scale == 1


@pytest.mark.parametrize("unpacked", [False, True])
@pytest.mark.parametrize(
    ("names", "coarse"),
    [
        ([*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"], 0),
        (["train.bin", "test.bin"], 1),
    ],
)
def test_cifar_archives(names, coarse, unpacked):
    pixels = RNG.integers(0, 256, (len(names), 3, 3072), np.uint8)
    with tarfile.open("cifar.tar.gz", "w:gz") as tar:
        for name, images in zip(names, pixels, strict=True):
            content = b"".join(
                bytes([9] * coarse + [2 - i]) + x.tobytes() for i, x in enumerate(images)
            )
            member = tarfile.TarInfo(f"cifar/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    with tarfile.open("cifar.tar.gz") as tar:
        tar.extractall(filter="data")
    data = datasets.load("cifar10", "cifar" if unpacked else "cifar.tar.gz")
    assert data.y_train.tolist() == [2, 1, 0] * (len(names) - 1)
    assert data.x_test[1, 2, 3, 4] == pixels[-1, 1, 2 * 1024 + 3 * 32 + 4]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([2, 2, 2], "lacks data_batch_4.bin, data_batch_5.bin"),
        ([2, 1, 2, 2, 2], "2.bin is cut off"),
    ],
)
def test_a_cifar_folder_with_too_little_is_refused(sizes, message):
    Path("cifar").mkdir()
    records = bytes([0] * 3073 + [1] * 3073)
    Path("cifar/test_batch.bin").write_bytes(records)
    for number, size in enumerate(sizes, 1):
        Path(f"cifar/data_batch_{number}.bin").write_bytes(records[: 3073 * size])
    assert message in refused(*QUICK, "--data", "cifar")


@pytest.mark.parametrize("shape", [(8, 8), (64,), (8, 8, 3)])
@pytest.mark.parametrize("overshoot", [0, 9])
def test_fractional_pixels_from_0_to_255_are_scaled_as_bytes_are(shape, overshoot):
    x = RNG.uniform(-overshoot, 255 + overshoot, (30, *shape))
    assert datasets.load("mnist", npz(x_train=x[:20], x_test=x[20:])).scale == 255


@pytest.mark.parametrize(
    ("x", "noted"),
    [(RNG.normal(size=(30, 8, 8)), False), (RNG.uniform(0, 200, (30, 4)), True)],
    ids=["standardised", "measurements"],
)
def test_other_fractions_stay_and_large_ones_are_named(x, noted):
    data = datasets.load("mnist", npz(x_train=x[:20], x_test=x[20:]))
    assert data.scale == 1 and any("not scaled" in note for note in data.notes) == noted


@pytest.mark.parametrize(
    ("path", "remedy"),
    [
        ("idx/train-images-idx3-ubyte.gz", "Give its folder"),
        ("idx.zip", "Unpack it"),
        ("x.npy", "numpy.savez"),
        ("x.csv", "none of the forms"),
    ],
)
def test_a_file_of_another_form_is_told_the_forms(path, remedy):
    shutil.make_archive("idx", "zip", idx_folder())
    np.save("x.npy", X)
    np.savetxt("x.csv", X[0])
    message = refused(*QUICK, "--data", path)
    assert remedy in message and "--data takes" in message and "method gz" not in message


def test_a_set_without_a_training_split_is_split_and_says_so():
    assert "8 inputs for training and 2 for testing" in cli(
        *QUICK, "--data", idx_folder(splits=["t10k"])
    )
    data = datasets.load("mnist", "idx")
    assert sorted(x.tobytes() for x in [*data.x_train, *data.x_test]) == sorted(
        x.tobytes() for x in X[20:]
    )


class Trap:
    def __reduce__(self):
        return Path.mkdir, (Path("sprung"),)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_train": None}, "no y_train"),
        ({"y_train": np.eye(3)[Y[:20]]}, "different ways"),
        ({"y_train": Y[:5]}, "does not fit"),
        ({"x_train": np.full((20, 6, 5), np.nan)}, "NaN"),
        ({"x_train": X[:20] / 255}, "only one of"),
        ({"y_train": np.linspace(0, 1, 20)}, "one class each"),
        ({"y_train": np.array([Trap()] * 20)}, "Object arrays"),
    ],
)
def test_a_bad_npz_is_refused(changes, message):
    assert message in refused(*QUICK, "--data", npz(**changes))


def test_damaged_and_missing_files_are_named():
    assert "There is no" in refused(*QUICK, "--data", "nowhere")
    for path in (Path(idx_folder(), "train-images-idx3-ubyte.gz"), Path(npz())):
        path.write_bytes(path.read_bytes()[:100])
        message = refused(*QUICK, "--data", path.parts[0])
        assert path.name in message and "whole copy" in message
    with tarfile.open("cifar-10-python.tar.gz", "w:gz") as tar:
        tar.add("my.npz", "cifar/data_batch_1")
    assert "pickled" in refused(*QUICK, "--data", "cifar-10-python.tar.gz")


def test_a_download_happens_once_and_is_checked(monkeypatch, tmp_path, capsys):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=idx_folder())
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/"
    sums = {url + f.name: hashlib.md5(f.read_bytes()).hexdigest() for f in Path("idx").iterdir()}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(downloads.DOWNLOADS, "mnist", dict.fromkeys(sums, "0" * 32))
    with pytest.raises(EnvError, match="checksum"):
        datasets.load("mnist", None)
    monkeypatch.setitem(downloads.DOWNLOADS, "mnist", sums)
    assert_clean(datasets.load("mnist", None))
    size = Path("idx/train-labels-idx1-ubyte.gz").stat().st_size
    assert re.search(f"train-labels.* {size}/{size} bytes", capsys.readouterr().err)
    server.shutdown()
    server.server_close()
    assert_clean(datasets.load("mnist", None))
    assert "bytes" not in capsys.readouterr().err
    next(Path("cache").rglob("*.gz")).unlink()
    with pytest.raises(EnvError, match=r"Put .*train-images.* into .*cache/plasticity-zoo/mnist"):
        datasets.load("mnist", None)
