"""Atomic writing, and checksums for cache files."""

import hashlib
import uuid
from pathlib import Path

_CHECKSUM_SIZE = hashlib.sha256().digest_size


def write_atomically(target: Path, content: bytes) -> None:
    """Write `content` to a temporary file in the directory of `target`, and rename that to `target`."""
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary_path.write_bytes(content)
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def append_checksum(content: bytes) -> bytes:
    """Return `content` followed by its SHA-256 digest, which `read_cache_file` verifies."""
    return content + hashlib.sha256(content).digest()


def read_cache_file(path: Path) -> bytes | None:
    """Return the content of `path` without its checksum, or None if it is unreadable or corrupt."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[:-_CHECKSUM_SIZE]
    return content if append_checksum(content) == stored else None
