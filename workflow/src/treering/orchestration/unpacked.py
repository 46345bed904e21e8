"""Let a config name a tar or zip archive in place of its files."""

import json
import os
import re
import shutil
from pathlib import Path

from treering.core.archives import Allowance, is_archive, unpack
from treering.core.files import short_digest, write_text
from treering.orchestration.content_hashes import file_signature

# By name, since opening each of 100,000 logs would slow down every run.
_ARCHIVE_NAME = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.\w+)$", re.IGNORECASE)


class UnpackedArchives:
    """Keeps the members of each archive in a folder, until the archive changes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.problems_by_archive: dict[str, list[str]] = {}

    def members(self, file: str) -> list[str]:
        """The files in an archive. Any other file stands for itself."""
        if not _ARCHIVE_NAME.search(file) or not is_archive(file):
            return [file]
        # Two archives may have the same name. Braces would be taken for wildcards.
        name = re.sub(r"[{}]", "_", Path(file).name)
        target = self._folder / f"{name}-{short_digest(os.path.normpath(file))[:6]}"
        members, problems = self._unpack_if_changed(file, target)
        self.problems_by_archive[file] = problems
        # The reader refuses a damaged archive, and so lists it among the source's problems.
        return [*members, file] if problems else members

    def _unpack_if_changed(self, archive: str, target: Path) -> tuple[list[str], list[str]]:
        signature = list(file_signature(archive))
        record_file = Path(f"{target}.json")
        if record_file.is_file() and target.is_dir():
            record = json.loads(record_file.read_text())
            if record["signature"] == signature:
                return [str(target / name) for name in record["members"]], record["problems"]
        record_file.unlink(missing_ok=True)
        shutil.rmtree(target, ignore_errors=True)
        target.mkdir(parents=True)
        members, problems = unpack(archive, target, Allowance.for_folder(target))
        texts = list(map(str, problems))
        names = [str(Path(member).relative_to(target)) for member in members]
        record = {"signature": signature, "members": names, "problems": texts}
        write_text(json.dumps(record), record_file)
        return members, texts
