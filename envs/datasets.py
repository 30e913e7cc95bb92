"""Reads image data sets: IDX files, the binary CIFAR archives and .npz. No format can run code."""

import functools
import gzip
import re
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import EnvError
from .downloads import download

Array = NDArray[Any]
FORMATS = (
    "--data takes a folder of IDX files, a binary CIFAR archive (cifar-10-binary.tar.gz) or its "
    "unpacked folder, or an .npz with x_train, y_train, x_test and y_test."
)
PICKLED = "it has no .bin batches; CIFAR's Python version is pickled, and is not read"
IDX_NAME = re.compile(r"(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?$")
CIFAR_NAME = re.compile(r"(data_batch_\d|test_batch|train|test)\.bin")
CIFAR10_BATCHES = {f"data_batch_{number}.bin" for number in range(1, 6)}
TAR_SUFFIXES = ".tar.gz", ".tar", ".tgz"
# The largest value in images from 0 to 255. Resizing overshoots; standardised ones stay far below.
BRIGHTEST = 64, 320
FEWEST_PIXELS = 64  # in a flat vector; a shorter one holds measurements


class Dataset(NamedTuple):
    """Inputs are (count, channels, height, width) or (count, features). Labels count from 0."""

    x_train: Array
    y_train: Array
    x_test: Array
    y_test: Array
    classes: int
    scale: float  # what the inputs are divided by
    notes: list[str]
    checksum: int
    unscaled_checksum: int | None = None  # of a run that took fractional pixels as they were


def load(name: str, path: str | None) -> Dataset:
    """The user's data at `path`, or else the named set, which is downloaded once."""
    place = download(name) if path is None else Path(path).absolute()
    if not place.exists():
        raise EnvError(f"There is no {place}. {FORMATS}")
    files = [file.stat() for file in (place, *place.rglob("*")) if file.exists()]
    return load_once(place, tuple((file.st_mtime_ns, file.st_size) for file in files))


@functools.lru_cache(maxsize=3)
def load_once(place: Path, version: object) -> Dataset:
    try:
        return tidy(read(place))
    except (
        OSError,
        EOFError,
        ValueError,
        zlib.error,
        tarfile.TarError,
        zipfile.BadZipFile,
    ) as error:
        raise EnvError(f"Cannot use {place}: {error}. Put a whole copy there. {FORMATS}") from error


def read(path: Path) -> dict[str, Array]:
    if path.is_dir():
        # Hidden files are what archivers and file managers leave behind.
        files = sorted(f for f in path.rglob("[!.]*") if f.is_file())
        if idx := [file for file in files if IDX_NAME.search(file.name)]:
            return read_idx(idx)
        if batches := [file for file in files if CIFAR_NAME.fullmatch(file.name)]:
            return read_cifar([(file.name, file.read_bytes()) for file in batches])
        archives = [f for f in files if f.name.endswith((".npz", *TAR_SUFFIXES))]
        if any(file.name in ("data_batch_1", "meta") for file in files) and not archives:
            raise ValueError(PICKLED)
        if len(archives) != 1:
            raise ValueError(f"it holds {len(archives)} data sets that can be read")
        return read(archives[0])
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as archive:
            wanted = [key for key in archive if re.fullmatch("[xy]_(train|test)", key.lower())]
            return {key.lower(): archive[key] for key in wanted}
    if not path.name.lower().endswith(TAR_SUFFIXES) and not tarfile.is_tarfile(path):
        raise EnvError(f"Cannot use {path}: {other_form(path)}. {FORMATS}")
    with tarfile.open(path) as tar:
        members = (
            (Path(member.name).name, tar.extractfile(member)) for member in tar if member.isfile()
        )
        found = [
            (name, file.read()) for name, file in members if file and CIFAR_NAME.fullmatch(name)
        ]
    if not found:
        raise ValueError(f"{PICKLED}. Unpack an archive of any other files")
    return read_cifar(found)


def other_form(path: Path) -> str:
    if IDX_NAME.search(path.name) or CIFAR_NAME.fullmatch(path.name):
        return "it is only one file of a data set. Give its folder"
    remedies = {
        ".zip": "a .zip is not read. Unpack it",
        ".npy": "a .npy holds only one array. Save inputs and labels together, with numpy.savez",
    }
    return remedies.get(path.suffix.lower(), "it has none of the forms that are read")


def read_idx(files: list[Path]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for file in files:
        split, kind = IDX_NAME.findall(file.name)[0][:2]
        try:
            content = (
                gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            )
            if content[:3] != b"\0\0\x08" or len(content) < 8:
                raise ValueError("no IDX header")
            shape = np.frombuffer(content, ">u4", content[3], 4)
            array = np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(
                shape.tolist()
            )
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise ValueError(f"{file.name} is damaged ({error})") from error
        key = f"{'x' if kind == 'images' else 'y'}_{'train' if split == 'train' else 'test'}"
        if not np.array_equal(arrays.setdefault(key, array), array):
            raise ValueError(f"it holds more than one data set, with {file} in the second")
    return arrays


def read_cifar(batches: list[tuple[str, bytes]]) -> dict[str, Array]:
    """A record is a label and 3,072 pixels. In CIFAR-100, a coarse label comes first."""
    arrays: dict[str, Array] = {}
    names = [name for name, _ in batches]
    if len(set(names)) < len(names) or len({"batch" in name for name in names}) > 1:
        raise ValueError("it holds more than one data set")
    width = 3073 if "batch" in names[0] else 3074
    if (present := CIFAR10_BATCHES & {*names}) and (missing := CIFAR10_BATCHES - present):
        raise ValueError(f"it lacks {', '.join(sorted(missing))} of CIFAR-10's five batches")
    full = max((len(content) for name, content in batches if name in present), default=0)
    short = {name for name, content in batches if name in present and len(content) < full}
    if cut := [n for n, content in batches if len(content) % width or not content or n in short]:
        raise ValueError(f"{cut[0]} is cut off")
    for split in ("train", "test"):
        pieces = [data for name, data in sorted(batches) if ("test" in name) == (split == "test")]
        if pieces:
            records = np.frombuffer(b"".join(pieces), np.uint8).reshape(-1, width)
            arrays[f"x_{split}"] = records[:, -3072:].reshape(-1, 3, 32, 32)
            arrays[f"y_{split}"] = records[:, -3073]
    return arrays


def tidy(arrays: dict[str, Array]) -> Dataset:
    splits = [split for split in ("train", "test") if {f"x_{split}", f"y_{split}"} & set(arrays)]
    if missing := [k for s in splits or ["train"] for k in (f"x_{s}", f"y_{s}") if k not in arrays]:
        raise ValueError(
            f"it has no {missing[0]}, the {'inputs' if 'x' in missing[0] else 'labels'}"
        )
    xs = [channels_first(arrays[f"x_{split}"]) for split in splits]
    ys = [labels(arrays[f"y_{split}"]) for split in splits]
    for split, x, y in zip(splits, xs, ys, strict=True):
        if len(x) != len(y) or x.shape[1:] != xs[0].shape[1:]:
            raise ValueError(f"x_{split} has shape {x.shape}, which does not fit the other arrays")
    given = [arrays[f"y_{split}"] for split in splits]
    if len({(y.size // len(y), y.dtype.kind in "SU") for y in given}) > 1:
        raise ValueError("y_train and y_test write their labels in different ways")
    names = np.unique(np.concatenate(ys))
    if len(names) < 2:
        raise ValueError("it has fewer than two classes")
    ys = [names.searchsorted(y) for y in ys]
    scale, fractional = scale_of(xs)
    notes = []
    if fractional:
        notes.append("the inputs are taken for pixels from 0 to 255, and are divided by 255")
    elif scale == 1 and (largest := max(max(x.max(), -float(x.min())) for x in xs)) > BRIGHTEST[0]:
        notes.append(f"the inputs reach {largest:g} and are not scaled, which may hinder learning")
    if len(splits) == 1:  # The same split for every seed.
        held = np.random.RandomState(0).permutation(len(ys[0])) < max(1, len(ys[0]) // 5)
        xs, ys = [xs[0][~held], xs[0][held]], [ys[0][~held], ys[0][held]]
        notes.append(
            f"the data has only a {splits[0]} set, which is split into {len(ys[0]):,} inputs "
            f"for training and {len(ys[1]):,} for testing"
        )
    if unseen := len(set(ys[1].tolist()) - set(ys[0].tolist())):
        notes.append(f"{unseen} of the test set's classes have no training inputs")
    checksum = 0
    for array in (xs[0], ys[0], xs[1], ys[1]):
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    # The same numbers at another scale are other data.
    checksums = (checksum ^ scale, checksum) if fractional else (checksum, None)
    return Dataset(xs[0], ys[0], xs[1], ys[1], len(names), scale, notes, *checksums)


def scale_of(xs: list[Array]) -> tuple[int, bool]:
    """What to divide the splits by, and whether they are pixels that are not all bytes."""
    whole = [are_bytes(x) for x in xs]
    if all(whole):
        return (255 if max(x.max() for x in xs) > 1 else 1), False
    bright = [are_bright_images(x) for x in xs]
    if all(bright):
        return 255, True
    if any(whole):
        raise ValueError("only one of x_train and x_test holds whole numbers from 0 to 255")
    if any(bright) and any(x.max() <= 1 for x in xs):
        raise ValueError("only one of x_train and x_test holds pixels from 0 to 255")
    return 1, False


def are_bytes(x: Array) -> bool:
    return x.dtype == np.uint8 or bool(x.min() >= 0 and x.max() <= 255 and not (x % 1).any())


def are_bright_images(x: Array) -> bool:
    images = x.ndim > 2 or x.shape[1] >= FEWEST_PIXELS
    high = float(x.max())
    return images and BRIGHTEST[0] < high < BRIGHTEST[1] and float(x.min()) > -high / 4


def channels_first(x: Array) -> Array:
    if x.dtype.kind not in "buif" or not x.size or x.ndim not in (2, 3, 4):
        raise ValueError(f"inputs of shape {x.shape} and type {x.dtype} are no images or vectors")
    if x.dtype.kind == "f" and not np.isfinite(x).all():
        raise ValueError("the inputs hold NaN or infinity")
    if x.ndim == 4 and x.shape[3] < x.shape[1]:
        return x.transpose(0, 3, 1, 2)
    return x[:, None] if x.ndim == 3 else x


def labels(y: Array) -> Array:
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        return np.asarray(y.argmax(1))
    if y.shape[1:] not in ((), (1,)) or (y.dtype.kind == "f" and (y != y.round()).any()):
        raise ValueError(f"labels of shape {y.shape} and type {y.dtype} are not one class each")
    return y.ravel()
