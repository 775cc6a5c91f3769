"""The file: `header.json`, `content.json` and `arrays/0.npy`, `arrays/1.npy`, ... in one zip."""

import contextlib
import io
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import attrs
import numpy as np
from numpy.typing import NDArray

from longmix import registry
from longmix.archive._values import Arrays, decoder, encode
from longmix.errors import LongmixError

FORMAT = 1
MAX_BYTES = 4 * 2**30
PathLike = str | os.PathLike[str]


@attrs.frozen(eq=False)
class Archive:
    """What a file holds."""

    kind: str
    """The class of result: its loader is the plugin `result.<kind>`."""
    content: Mapping[str, Any]
    plugins: Mapping[str, str]
    """The distribution and version of longmix, and of each plugin, that made the result."""
    version: int = 1
    """Of this kind's content. Its loader must read every version that was ever written."""

    def require(self, newest: int) -> None:
        """Refuse content that is newer than the loader."""
        if self.version > newest:
            raise _newer(f"holds a {self.kind} of version {self.version}", newest, self.plugins)


def versions(plugins: Iterable[str] = ()) -> dict[str, str]:
    """`{"longmix": "0.1.0", "structure.ar1": "longmix-serial-ar1 0.1.0"}` for such keys."""
    known = {entry.key: entry for entry in registry.installed(everything=True)}
    found = {"longmix": known["family.gaussian"].version}
    for key in plugins:
        entry = known.get(key)
        found[key] = f"{entry.distribution} {entry.version}".strip() if entry else "(not installed)"
    return found


def _path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
        raise LongmixError(f"{path!r:.80} is not a path. Give one such as 'model.longmix'.")
    return Path(os.path.expanduser(path))


def write(
    path: PathLike,
    kind: str,
    content: Mapping[str, Any],
    *,
    plugins: Iterable[str] | Mapping[str, str] = (),
    version: int = 1,
) -> None:
    """Save content. The file appears whole or not at all, and a failure leaves an older one be.

    `plugins` holds the keys (`"structure.ar1"`) of those that made the result, or their `versions`.
    """
    arrays = Arrays()
    made_with = dict(plugins) if isinstance(plugins, Mapping) else versions(plugins)
    header = {"format": FORMAT, "kind": kind, "version": version, "plugins": made_with}
    documents = {"header.json": header, "content.json": encode(content, arrays)}
    with replacing(path) as file:
        _zip(file, documents, arrays)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place and the permissions of any at `path`, once it is whole."""
    target = Path(os.path.realpath(_path(path)))
    if os.path.exists(target) and not os.path.isfile(target):
        raise LongmixError(f"'{path}' is a folder or a device. Give the name of a file.")
    partial = target.with_name(f".longmix-{uuid.uuid4().hex}.part")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise LongmixError(
            f"'{path}' cannot be written: {error.strerror or error}. Choose a folder that exists, "
            "that you may write to and that has room."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _zip(file: IO[bytes], documents: Mapping[str, Any], arrays: Arrays) -> None:
    """Floats hardly compress, so only the text is deflated. No member carries the time."""
    with zipfile.ZipFile(file, "w") as bundle:
        for name, document in documents.items():
            text = json.dumps(document, allow_nan=False, separators=(",", ":"))
            bundle.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED, 1)
        for number, array in enumerate(arrays):
            info = zipfile.ZipInfo(f"arrays/{number}.npy")
            with bundle.open(info, "w", force_zip64=array.nbytes > 2**30) as member:
                np.save(member, array, allow_pickle=False)


def _newer(what: str, newest: int, plugins: Mapping[str, str]) -> LongmixError:
    return LongmixError(
        f"The file {what}, and this installation reads up to {newest}. It was saved by longmix "
        f"{plugins.get('longmix', '(unknown)')}: update longmix and its plugins to open it."
    )


@contextlib.contextmanager
def _damage_reported(path: PathLike) -> Iterator[None]:
    """What a file holds can break any step of reading it, in any way."""
    try:
        yield
    except LongmixError:
        raise
    except Exception as error:
        raise LongmixError(
            f"'{path}' is damaged, or was not saved by longmix ({type(error).__name__}: "
            f"{str(error)[:200]}). Copy it again in binary mode, or save the result again."
        ) from error


def read(path: PathLike, *, max_bytes: int = MAX_BYTES) -> Archive:
    """Read a file that unpacks to at most `max_bytes`. Nothing in it is run."""
    source = _path(path)
    if not os.path.isfile(source):
        raise LongmixError(f"There is no file '{path}'. Give the path that `save` was given.")
    try:
        file = source.open("rb")
    except OSError as error:
        raise LongmixError(
            f"'{path}' cannot be opened: {error.strerror}. Check its permissions."
        ) from error
    with file, _damage_reported(path):
        if file.read(1) == b"\x80":
            raise LongmixError(
                f"'{path}' is a pickle, which could run code, so longmix does not open it. If you "
                "trust it, read it with pickle.load and write it again with save()."
            )
        with zipfile.ZipFile(file) as bundle:
            if (size := sum(info.file_size for info in bundle.infolist())) > max_bytes:
                raise LongmixError(
                    f"'{path}' unpacks to {size:,} bytes, over the limit of {max_bytes:,}. If you "
                    "trust it, pass a larger max_bytes=."
                )
            return _unzip(bundle)


def _unzip(bundle: zipfile.ZipFile) -> Archive:
    unread = {info.filename: info for info in bundle.infolist()}

    def member(name: str) -> bytes:
        """Each is read once and to its declared size, so that the limit bounds the memory."""
        info = unread.pop(name)
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} has an unknown compression")
        with bundle.open(info) as stream:
            return stream.read(info.file_size + 1)

    def array(number: int) -> NDArray[Any]:
        return np.lib.format.read_array(io.BytesIO(member(f"arrays/{number}.npy")))

    header = json.loads(member("header.json"))
    plugins = dict(header.get("plugins", {}))
    if header["format"] > FORMAT:
        raise _newer(f"has format {header['format']}", FORMAT, plugins)
    content = json.loads(member("content.json"), object_hook=decoder(array))
    return Archive(str(header["kind"]), dict(content), plugins, int(header["version"]))


def load(path: PathLike, *, max_bytes: int = MAX_BYTES) -> Any:
    """Read back what `save` wrote: a fit, or a plugin's own kind of result.

    Nothing in the file is run as code, and its formulas are vetted like any other.

    Args:
        path: the file.
        max_bytes: the most that it may unpack to.

    Raises:
        LongmixError: if it is damaged, has a newer format, or needs a plugin that is missing.
    """
    saved = read(path, max_bytes=max_bytes)
    loader = registry.get("result", saved.kind)
    with _damage_reported(path):
        return loader(saved)
