"""Match the paths, names or ids in a manifest's cells to image files."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from trainshed.datasets.io.files import has_image_suffix, normalize_unicode
from trainshed.datasets.labels import UNASSIGNED, parse_split_name
from trainshed.datasets.snapshots.summary import format_truncated_list
from trainshed.modalities.image.readers.layout import MASK_DIRECTORY_PATTERN

UPLOAD_PREFIX_PATTERN = re.compile("^[0-9a-f]{8}-")
"""What Label Studio prepends to the name of an uploaded file."""
MIN_MATCHES, MIN_MATCH_FRACTION, MIN_INTEGER_MATCH_FRACTION = 5, 0.5, 0.9


def is_outside_directory(path: str) -> bool:
    return path.startswith(("/", "../")) or path == ".." or "://" in path or path[1:3] == ":/"


def names_images(cells: Sequence[str], image_paths: Collection[str]) -> bool:
    """Return whether `cells`, a column's leading values, are names or ids of the images."""
    values = {_get_base_name(cell) for cell in cells if cell}
    # Any integer column has values in common with numbered files.
    is_integer = all(map(str.isdigit, values))
    if len(values) < len(cells) * (MIN_INTEGER_MATCH_FRACTION if is_integer else 0.1):
        return False
    index = _index_by_name(image_paths)
    matches = [index[value] for value in values if value in index]
    directories = {posixpath.dirname(path) for paths in matches for path in paths}
    image_count = sum(posixpath.dirname(path) in directories for path in image_paths)
    fraction = MIN_INTEGER_MATCH_FRACTION if is_integer else MIN_MATCH_FRACTION
    return len(matches) >= max(
        min(MIN_MATCHES, len(values)), fraction * min(len(values), image_count), 1
    )


def locate_images(
    paths: Collection[str], image_paths: Iterable[str], manifest_name: str, by_base_name: bool
) -> dict[str, str]:
    """Map each of `paths` that is found to one of `image_paths`; raise if that is ambiguous.

    A path may lack its extension and leading directories, or have extra leading directories.
    With `by_base_name`, its directories may also differ.
    """
    index, matches = _index_by_name(image_paths), {}
    for path in paths:
        parts = normalize_unicode(path).split("/")
        if by_base_name and parts[-1] not in index:
            parts[-1] = UPLOAD_PREFIX_PATTERN.sub("", parts[-1])
        lengths = {
            image: length
            for image in index.get(parts[-1], ())
            if (length := _count_shared_directories(parts, image, by_base_name)) is not None
        }
        if lengths and ".." not in parts:
            matches[path] = lengths
    votes = Counter(posixpath.dirname(image) for images in matches.values() for image in images)
    split = parse_split_name(manifest_name)
    directory_scores = {
        directory: (
            not any(map(MASK_DIRECTORY_PATTERN.fullmatch, directory.split("/"))),
            split != UNASSIGNED and parse_split_name(directory) == split,
            # Only a directory with nearly all the names is preferred to another with the same name.
            count * (count >= MIN_INTEGER_MATCH_FRACTION * len(matches)),
        )
        for directory, count in votes.items()
    }
    located: dict[str, str] = {}
    for path, lengths in matches.items():
        scores = {i: (n, *directory_scores[posixpath.dirname(i)]) for i, n in lengths.items()}
        best = [image for image, score in scores.items() if score == max(scores.values())]
        if len(best) > 1:
            raise ValueError(
                f"{path!r} may be {format_truncated_list(best, ' or ')}. Set `image_directory`, or "
                "write the whole path."
            )
        located[path] = best[0]
    # Paths that differ only in directories that were not matched do not identify the file.
    uses = Counter(located.values())
    return {path: image for path, image in located.items() if uses[image] == 1 or path == image}


def _count_shared_directories(parts: list[str], image: str, by_base_name: bool) -> int | None:
    pairs = list(zip(parts[-2::-1], normalize_unicode(image).split("/")[-2::-1], strict=False))
    count = next((index for index, (a, b) in enumerate(pairs) if a != b), len(pairs))
    return count if by_base_name or count == len(pairs) else None


def _index_by_name(image_paths: Iterable[str]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for path in filter(has_image_suffix, image_paths):
        name = _get_base_name(path)
        index[name].append(path)
        index[posixpath.splitext(name)[0]].append(path)
    return index


def _get_base_name(path: str) -> str:
    return normalize_unicode(path.replace("\\", "/").rpartition("/")[2])
