"""Recognise the directories that are not classes: masks, wrappers, parts and unlabelled sets."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from trainshed.common.finding import Finding
from trainshed.common.finding_kinds.reading import AMBIGUOUS_LAYOUT, EXCLUDED_DIRECTORY
from trainshed.config.data import DataSettings, GroupPattern
from trainshed.datasets.io.files import has_image_suffix
from trainshed.datasets.labels import TRAIN, UNASSIGNED, Annotation, parse_split_name
from trainshed.datasets.snapshots.summary import format_truncated_list
from trainshed.modalities.image.readers.path_labels import SUBFOLDER, PathParts, annotate_paths

CONTAINER_PATTERN = re.compile(
    r"(?i)((all|jpe?g|png|rgb)[ _-]?)?(images?|imgs?|photos|pictures)|data(sets?)?|files|frames"
)
MASK_DIRECTORY_PATTERN = re.compile(
    r"(?i)(\w+[ _-])?(masks|segmentations?|ground[ _-]?truths?|gt|annotations?|trimaps)"
    r"|mask|labels?|segs?|segmentation(class|object)"
)
MASK_FILE_PATTERN = re.compile(r"(?i)(.+)[ _-](mask|seg|segmentation|gt)([ _-]?\d+)?")
UNLABELLED_PATTERN = re.compile(
    r"(?i)(test(ing)?|val(idation)?|holdout|unlabell?ed|unsorted|(to[ _-]?)?pred(ict)?)"
    r"[ _-]?(set|data|images|imgs|\d)?"
)
PART_PATTERN = re.compile(
    r"(?i)(.*[ _-])?(part|batch|shard|chunk|fold|folder|images|imgs|data|archive)[ _-]?\d+"
)
DOMINANT_FRACTION = 0.8


class DirectoryLayout:
    """The images' directories, less those that are not classes."""

    def __init__(self, names: Sequence[str], settings: DataSettings) -> None:
        self._settings, self._exclusions = settings, defaultdict[str, list[str]](list)
        self._paths: dict[str, PathParts] = {
            directory: tuple(filter(None, directory.split("/")))
            for directory in set(map(_get_directory, names))
        }
        images = [name for name in names if has_image_suffix(name)] or names
        self._image_counts = Counter(map(_get_directory, images))
        self._mask_files = set(_find_mask_files(images))
        if self._mask_files:
            self._exclusions["masks"] += sorted(self._mask_files)
        self._exclude_mask_directories()
        if not settings.class_level:
            self._remove_non_class_directories()
        directories = [name for name in self._image_counts if name in self._paths]
        annotations = self._annotate([f"{name}/" for name in directories], SUBFOLDER)
        self._annotations = {
            directory: annotation
            for directory, annotation in zip(directories, annotations, strict=True)
            if annotation
        }
        self.classes = sorted({annotation.label for annotation in self._annotations.values()})

    def includes(self, name: str) -> bool:
        return _get_directory(name) in self._paths and name not in self._mask_files

    def get_class(self, name: str) -> str | None:
        annotation = self._annotations.get(_get_directory(name))
        return annotation.label if annotation else None

    def annotate(self, names: Sequence[str]) -> list[Annotation | None]:
        return self._annotate(names, self._settings.group)

    @property
    def has_classes(self) -> bool:
        """Whether there are several class directories whose names do not just describe storage."""
        splits = set(map(parse_split_name, self.classes))
        is_storage = [
            CONTAINER_PATTERN.fullmatch(name) or UNLABELLED_PATTERN.fullmatch(name)
            for name in self.classes
            if parse_split_name(name) != TRAIN
        ]
        return len(self.classes) > 1 and not (
            all(is_storage) or (UNASSIGNED not in splits and len(splits) > 1) or self.has_parts
        )

    @property
    def has_parts(self) -> bool:
        """Whether the classes are named like parts of one set. `part_1` may be a machine's."""
        return _are_parts(self.classes) and not self.classes[0].lower().startswith("part")

    def list_findings(self) -> Iterator[Finding]:
        for reason, paths in self._exclusions.items():
            message = f"Not used, as they seem to be {reason}: {format_truncated_list(paths)}."
            yield EXCLUDED_DIRECTORY.create_finding(message, reason)
        if not self._settings.class_level and (doubt := self._describe_doubt()):
            yield AMBIGUOUS_LAYOUT.create_finding(
                f"The classes are {format_truncated_list(self.classes)}, but {doubt}."
            )

    def _annotate(
        self, names: Sequence[str], group: str | GroupPattern | None
    ) -> list[Annotation | None]:
        paths = [
            "/".join([*self._paths[directory], base_name])
            for directory, _, base_name in (name.rpartition("/") for name in names)
        ]
        return annotate_paths(paths, group, self._settings.class_level)

    def _describe_doubt(self) -> str | None:
        if _are_parts(self.classes):
            return "they are named like parts of one set"
        if self._settings.group == SUBFOLDER or len(self.classes) < 2:
            return None
        subdirectories, sizes = {name: set[str]() for name in self.classes}, Counter[str]()
        for directory, annotation in self._annotations.items():
            sizes[annotation.label] += self._image_counts[directory]
            if not CONTAINER_PATTERN.fullmatch(annotation.group):
                subdirectories[annotation.label].add(annotation.group)
        nested = {name: items for name, items in subdirectories.items() if len(items - {""}) > 1}
        if len(nested) == len(self.classes):
            shared = set.intersection(*nested.values()) - {""}
            has_splits = any(item.split != UNASSIGNED for item in self._annotations.values())
            if shared and (has_splits or 2 * len(shared) >= min(map(len, nested.values()))):
                return f"each has the subdirectories {format_truncated_list(sorted(shared))}"
        if len(nested) == 1 and sizes[name := min(nested)] >= DOMINANT_FRACTION * sizes.total():
            return f"most images are in subdirectories of {name}"
        return None

    def _get_tree(self) -> dict[PathParts, set[str]]:
        """Map each directory with images at or below it to its subdirectories that have some."""
        tree: dict[PathParts, set[str]] = defaultdict(set)
        for directory, path in self._paths.items():
            for depth in range(len(path) if directory in self._image_counts else 0):
                tree[path[:depth]].add(path[depth])
        return tree

    def _exclude(self, prefixes: set[PathParts], reason: str) -> None:
        depths = set(map(len, prefixes))
        self._exclusions[reason] += sorted(f"{'/'.join(prefix)}/" for prefix in prefixes)
        self._paths = {
            directory: path
            for directory, path in self._paths.items()
            if not any(path[:depth] in prefixes for depth in depths)
        }

    def _replace_prefix(self, prefix: PathParts, replacement: PathParts) -> None:
        for directory, path in self._paths.items():
            if path[: len(prefix)] == prefix:
                self._paths[directory] = replacement + path[len(prefix) :]

    def _exclude_mask_directories(self) -> None:
        """`mask` may be a class, so its sibling or parent must hold the images that it masks."""
        tree = self._get_tree()
        masks = {
            (*parent, name)
            for parent, children in tree.items()
            if len(parent) + 1 != self._settings.class_level
            for name in filter(MASK_DIRECTORY_PATTERN.fullmatch, children)
            if (len(children) == 1 and "/".join(parent) in self._image_counts)
            or any(
                CONTAINER_PATTERN.fullmatch(other)
                or (parse_split_name(other) == TRAIN and (*parent, other) in tree)
                for other in children - {name}
            )
        }
        if masks:
            self._exclude(masks, "masks")

    def _remove_non_class_directories(self) -> None:
        """Apply the first rule that matches the top directories, until none does."""
        tree, root = self._get_tree(), PathParts()
        while len(tree[root]) == 1:
            root = (*root, *tree[root])
        tops = {name: tree[(*root, name)] for name in sorted(tree[root])}
        if any(parse_split_name(name) == TRAIN and children for name, children in tops.items()):
            return self._remove_split_wrappers(root, tree)
        flat = {name for name, children in tops.items() if not children}
        unlabelled = {
            name
            for name in filter(UNLABELLED_PATTERN.fullmatch, tops)
            if len(tops[name]) < 2 and not tops[name] & tops.keys()
        }
        classes = {name for name in tops if parse_split_name(name) == UNASSIGNED} - unlabelled
        copies = [n for n in tops if len(classes - {n}) > 1 and tops[n] >= classes - {n}]
        wrappers = [n for n in tops if CONTAINER_PATTERN.fullmatch(n) and len(tops[n]) > 1]
        if unlabelled and len(classes) > 1:
            self._exclude({(*root, name) for name in unlabelled}, "unlabelled")
        elif len(copies) == len(tops):
            return None  # every directory holds the same subdirectories
        elif copies and all(parse_split_name(name) != UNASSIGNED for name in copies):
            for name in classes:
                self._replace_prefix((*root, name), (*root, "train", name))
        elif copies:
            self._exclude({(*root, name) for name in copies}, "a nested copy of the classes")
        elif _are_parts(list(tops)) and not flat and set.intersection(*tops.values()):
            for name in tops:
                self._replace_prefix((*root, name), root)
        elif len(wrappers) == 1 and flat == tops.keys() - wrappers:
            self._exclude({(*root, name) for name in flat}, "outside the class directories")
        else:
            return None
        return self._remove_non_class_directories()

    def _remove_split_wrappers(self, root: PathParts, tree: dict[PathParts, set[str]]) -> None:
        """Handle a split's only subdirectory, as in `train/images/CLASS/` or `test/test/`."""
        splits = {(*root, name): parse_split_name(name) for name in tree[root]}
        classes = {name for path in splits if splits[path] == TRAIN for name in tree[path]}
        for path, split in splits.items():
            if split == UNASSIGNED or len(tree[path]) != 1:
                continue
            [name] = tree[path]
            is_storage = CONTAINER_PATTERN.fullmatch(name) or parse_split_name(name) == split
            is_placeholder = name.lower() in ("unknown", "unlabelled", "unlabeled")
            if is_storage and tree[(*path, name)]:
                self._replace_prefix((*path, name), path)
            elif split != TRAIN and (is_storage or is_placeholder) and name not in classes:
                self._exclude({path}, "unlabelled")


def _get_directory(name: str) -> str:
    return name.rpartition("/")[0]


def _are_parts(names: Sequence[str]) -> bool:
    stems = {name.rstrip("0123456789") for name in names}
    return len(names) > 1 and len(stems) == 1 and all(map(PART_PATTERN.fullmatch, names))


def _find_mask_files(names: Sequence[str]) -> Iterator[str]:
    """Yield each file such as `1_mask.png` that is beside its image, such as `1.jpg`."""
    stems = [name.rpartition(".")[0] for name in names]
    distinct_stems = set(stems)
    for name, stem in zip(names, stems, strict=True):
        if (match := MASK_FILE_PATTERN.fullmatch(stem)) and match[1] in distinct_stems:
            yield name
