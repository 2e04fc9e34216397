"""What the formats whose label files list many images have in common."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fairset.data.builder import Builder
from fairset.data.files import Finder, is_image, parts, split_in, split_named, split_of, suffix
from fairset.data.formats.common import Edits
from fairset.data.schema import UNLISTED, Dataset, Edit, Entry

NAMES_TRIED = 50
LABEL_FOLDERS = ("annotations", "labels")


@dataclass(frozen=True)
class Home:
    """The folder that a label file's names start from."""

    finder: Finder
    prefix: str  # Its place in a copy of the data set.
    searched: bool  # Whether a name that is not there as it stands is looked for further down.
    shared: bool = False  # It holds the images of other label files too.


class Listing:
    """Finds the images that label files name."""

    def __init__(self, builder: Builder, files: list[str]) -> None:
        self.builder, self.source, self._files = builder, builder.source, files
        root = self.source.root
        self._above = not self.source.images and root.name.lower() in LABEL_FOLDERS
        if self.source.images or self._above:
            self._top = Finder(self.source.images or root.parent)
        else:
            self._top = Finder(root, list(filter(is_image, files)) if self.source.is_folder else None)
        self._home, self._file, self._split = Home(self._top, "", False), "", split_in([])
        self._label_files: list[str] = []
        # For each folder of images, one of them: its entry, and the name that led to it.
        self._neighbours: dict[Home, dict[str, tuple[Entry, str]]] = defaultdict(dict)

    def open(self, file: str, names: Sequence[str], like_last: bool = False) -> None:
        """Turns to a label file, whose `names` show where its images are. `like_last` spares a sibling that search."""
        *folders, file_name = parts(file)
        self._split = split_in(folders) or split_named(file_name)
        self._split = self._split or (None if self.source.is_folder else split_in([self.source.root.name]))
        if not (like_last and self._file and parts(self._file)[:-1] == folders):
            self._home = self._find_home(folders, file_name, names[:: len(names) // NAMES_TRIED + 1])
        self._file = file
        self._label_files.append(file)

    def _find_home(self, folders: list[str], file_name: str, sample: Sequence[str]) -> Home:
        folders = [self.source.root.name] * self._above + folders
        homes = [folders, *([folders[:-1]] if folders and folders[-1].lower() in LABEL_FOLDERS else [])]
        subsets = [file_name.split(".")[0].removeprefix("instances_")]
        subsets += [word for word in re.split(r"[_. -]", file_name) if split_in([word])]
        tails = [tail.format(name) for name in subsets for tail in ("{}", "images/{}", "{}/images", "images/100k/{}")]
        tails += ["", "images", "data", "JPEGImages"]
        starts = homes + [[]] * bool(self.source.images)
        places = ["/".join(filter(None, (*start, tail))) for start in starts for tail in tails]
        hits = [sum(map(bool, map(self._top.within(place).exact, sample))) for place in places]
        if max(hits):
            return self._home_at(places[hits.index(max(hits))])
        if not self.source.images and not self.source.is_folder:  # The file may lie in a huge folder, such as a home.
            return Home(self._top, "", searched=False)
        near = "/".join(homes[-1])
        if not self.source.images and any(map(self._top.within(near).candidates, sample)):
            return self._home_at(near)
        return self._home_at("", shared=True)

    def _home_at(self, place: str, shared: bool = False) -> Home:
        # A copy of a folder keeps its layout. Images from outside it, or beside a single file, go to the top.
        own = f"{self.source.root.name}/" * self._above
        inside = self.source.is_folder and f"{place}/".startswith(own)
        prefix = f"{place}/".removeprefix(own).lstrip("/") if inside else ""
        return Home(self._top.within(place), prefix, True, shared)

    def _search(self, name: str) -> str | None:
        found = self._home.finder.candidates(name)
        if self._home.shared and self._split:
            found = [file for file in found if split_of(file) in (None, self._split)]
        return found[0] if len(found) == 1 else None

    def add(self, name: str, position: int, split: object = None, folder: object = None) -> Entry:
        """Adds an image of the open file. `folder` is one that it may lie in, such as its video's."""
        home, spellings = self._home, (f"{folder}/{name}", name) if folder else (name,)
        for spelling in spellings:
            if found := home.finder.exact(spelling) or (self._search(spelling) if home.searched else None):
                break
        place = home.prefix + (found or "/".join(parts(spellings[0])))
        own_split = split_named(split) or self._split or split_of(found or name)
        entry = Entry(name, found and home.finder.path(found), place, self._file, position, own_split)
        self.builder.add_image(entry)
        if found:
            self._neighbours[home].setdefault(found.rpartition("/")[0], (entry, spelling))
        else:
            self.builder.skip(name, "missing image", "the file was not found")
        return entry

    def _unlisted(self) -> Iterator[Entry]:
        """The images that no file names, in the folders of those that one does."""
        known, splits = {entry.path for entry in self.builder.entries}, defaultdict(set)
        for entry in self.builder.entries:
            splits[entry.place.rpartition("/")[0]].add(entry.split)
        for home, neighbours in self._neighbours.items():
            for file in home.finder.beside(set(neighbours)):
                if (path := home.finder.path(file)) not in known:
                    known.add(path)
                    folder, _, file_name = file.rpartition("/")
                    neighbour, spelling = neighbours[folder]
                    name = "/".join([*parts(spelling)[:-1], file_name])
                    split = neighbour.split if len(splits[neighbour.place.rpartition("/")[0]]) == 1 else None
                    yield Entry(name, path, home.prefix + file, neighbour.source, UNLISTED, split, id=name)

    def _has_siblings(self) -> bool:
        """Whether the one file that was given lies beside the files of other splits."""
        if self.source.is_folder or not split_named(name := self.source.path.name):
            return False
        others = (path.name for path in self.source.root.iterdir() if suffix(path.name) == suffix(name))
        return any(split_named(other) not in (None, split_named(name)) for other in others)

    def add_unlisted(self) -> list[Entry]:
        """For formats that may omit an image without labels, which is then background."""
        found = list(self._unlisted())
        if found and self._has_siblings():
            own = [entry for entry in found if split_in(parts(str(entry.path))[-3:-1]) == self._split]
            self._leave_out(len(found) - len(own), "they may belong to another split; give the folder to read all")
            found = own
        self.builder.entries += found
        return found

    def note_unlisted(self) -> None:
        """For formats that list every image."""
        if self.source.is_folder:
            self._leave_out(sum(1 for _ in self._unlisted()), "the format lists background images too")

    def _leave_out(self, count: int, reason: str) -> None:
        if count:
            cause = f"{count} images beside the listed ones are in no label file, and were left out: {reason}"
            self.builder.note(self.source.path.name, "unlisted images", cause)

    def finish(self) -> list[str]:
        """All that belongs to the data set but its images."""
        self.builder.settle_names()
        places = {entry.place for entry in self.builder.entries}
        return [file for file in self._files if file not in places] if self.source.is_folder else self._label_files


def by_file(dataset: Dataset, edits: Edits, dropped: set[int]) -> Iterator[tuple[str, list[Edit], set[int]]]:
    """The label files that must be written anew, each with its edits and its dropped rows."""
    sources = dataset.column("source")
    changes: dict[str, tuple[list[Edit], set[int]]] = defaultdict(lambda: ([], set()))
    for row, own in edits.items():
        changes[sources[row]][0].extend(own)
    for row in dropped:
        changes[sources[row]][1].add(row)
    for file in dict.fromkeys(sources if dataset.class_change else changes):
        if file:
            yield file, *changes[file]
