"""The files that a command is told to write."""

from pathlib import Path


def require_writable(outputs: list[Path], inputs: list[Path]) -> None:
    """Find out before the work, and before one of the files has been replaced."""
    taken = list(inputs)
    for path in outputs:
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{path}: {'is a' if path.is_dir() else 'no such'} folder")
        if any(_same(path, other) for other in taken) and not path.is_char_device():
            raise ValueError(f"{path}: named twice, so writing it would lose the other file")
        taken.append(path)


def _same(a: Path, b: Path) -> bool:
    """Two names may differ and be one file, as where the file system ignores letter case."""
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()
