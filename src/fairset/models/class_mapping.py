"""Matches a data set's classes with those of a pretrained detector."""

import re

from fairset.errors import InputError

# Words that data sets use for what COCO calls otherwise.
SYNONYMS = {
    "pedestrian": ["person"],
    "people": ["person"],
    "human": ["person"],
    "worker": ["person"],
    "vehicle": ["car", "truck"],
    "van": ["car", "truck"],
    "automobile": ["car"],
    "lorry": ["truck"],
    "bike": ["bicycle", "motorcycle"],
    "motorbike": ["motorcycle"],
    "aeroplane": ["airplane"],
    "plane": ["airplane"],
    "sofa": ["couch"],
    "ship": ["boat"],
}


def words(name: str) -> tuple[str, ...]:
    """A name's words, in lower case and singular."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    singular = r"(?<=us)es$|(?<=ss|ch|sh)es$|(?<=x)es$|(?<=\w\w)(?<![su])s$"
    return tuple(re.sub(singular, "", word) for word in re.findall(r"[^\W_]+", spaced))


def _by_name(name: str, theirs: list[str]) -> list[str]:
    ours = words(name)
    if same := [other for other in theirs if words(other) == ours]:
        return same
    # The last real word says what a thing is: a "big bus" and a "bus-l" are buses, and a "bus stop" is not.
    noun = next((word for word in reversed(ours) if len(word) > 2), None)
    return [other for other in theirs if words(other) == (noun,) or other in SYNONYMS.get(noun or "", ())]


def map_classes(given: dict[str, list[str]], ours: list[str], theirs: list[str], model: str) -> dict[str, list[str]]:
    """For each of our classes that the detector knows, its own names. A `given` mapping is checked and used alone."""
    wanted = [name for names in given.values() for name in names]
    for names, known, owner in ((list(given), ours, "the data set"), (wanted, theirs, model)):
        if unknown := [name for name in names if name not in known]:
            listed = ", ".join(dict.fromkeys(known))
            raise InputError(f"The profile maps the class {unknown[0]}, which {owner} lacks. It has: {listed}.")
    mapping = given or {name: _by_name(name, theirs) for name in ours}
    return {name: matches for name, matches in mapping.items() if matches}
