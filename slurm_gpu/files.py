"""Writing a file so that a crash or a full disk leaves the old one whole."""

import os


def write_atomically(path: str | os.PathLike[str], content: bytes, mode: int = 0o600, sync: bool = True) -> None:
    """Replace `path` in one step. With `sync`, the new file also survives a power cut."""
    folder, name = os.path.split(os.path.abspath(path))
    temporary = f"{folder}/.{name}.{os.urandom(6).hex()}.tmp"
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
            file.flush()
            if sync:
                os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
    if sync:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
