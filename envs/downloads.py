"""Fetches the standard data sets, once."""

import contextlib
import sys
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from . import EnvError

MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CIFAR_URL = "https://www.cs.toronto.edu/~kriz/"
DOWNLOADS = {
    "mnist": {
        f"{MNIST_URL}train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        f"{MNIST_URL}train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
        f"{MNIST_URL}t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
        f"{MNIST_URL}t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    },
    "cifar10": {f"{CIFAR_URL}cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"},
    "cifar100": {f"{CIFAR_URL}cifar-100-binary.tar.gz": "03b5dce01913d631647c71ecec9e9cb8"},
}


class Bar:
    """A progress bar as pooch drives one. It shows from the first byte, so never for a cached file.

    Where the output is no terminal, it is one line at the end.
    """

    def __init__(self, name: str) -> None:
        self.total = 0  # pooch sets it
        columns = name, BarColumn(), DownloadColumn(), TimeRemainingColumn()
        self.progress = Progress(*columns, console=Console(file=sys.stderr))
        self.task = self.progress.add_task("", total=None)

    def update(self, count: int) -> None:
        self.progress.start()
        self.progress.update(self.task, advance=count, total=self.total or None)

    def reset(self) -> None:
        self.progress.reset(self.task)

    def close(self) -> None:
        if self.progress.live.is_started:
            self.progress.stop()


def download(name: str) -> Path:
    import pooch

    cache = Path(pooch.os_cache("plasticity-zoo")) / name
    for url, md5 in DOWNLOADS[name].items():
        file = url.rpartition("/")[2]
        try:
            with contextlib.closing(Bar(file)) as bar:
                pooch.retrieve(url, f"md5:{md5}", file, cache, progressbar=bar)
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
            raise EnvError(
                f"Cannot download {url} ({cause}). Put {', '.join(DOWNLOADS[name])} into {cache}, "
                "or give your own copy with --data."
            ) from error
    return cache
