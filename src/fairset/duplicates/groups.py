"""Groups of images that belong together, and splits that keep each group whole."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from fairset.errors import InputError


def links_between_equal(keys: Iterable[str | None]) -> np.ndarray:
    """Pairs that join each row to the first one with the same key."""
    first: dict[str, int] = {}
    return np.array(
        [(row, first.setdefault(key, row)) for row, key in enumerate(keys) if key is not None], int
    ).reshape(-1, 2)


def named_groups(names: Sequence[str], pattern: str | None) -> list[str | None]:
    """What `pattern`, or its first bracket, matches in each name."""
    if pattern is None:
        return [None] * len(names)
    matches = [re.search(pattern, name) for name in names]
    if not any(matches):
        raise InputError(f"--group-by {pattern} matches no image. Names look like {names[0]}.")
    return [match and match[min(1, match.re.groups)] for match in matches]


def components(count: int, *links: np.ndarray) -> np.ndarray:
    a, b = np.concatenate(links).T
    return connected_components(coo_array((np.ones(len(a), bool), (a, b)), (count, count)), directed=False)[1]


def split_groups(
    group: np.ndarray, image: np.ndarray, label: np.ndarray, shares: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each image, its part. Parts get their `shares` of the images and of every class, as far as groups allow."""
    rows = np.concatenate([group, group[image]])
    columns = np.concatenate([np.zeros(len(group), int), label + 1])
    totals = np.bincount(columns)
    content = csr_array((1 / totals[columns], (rows, columns)))
    filled, part = np.zeros((len(shares), len(totals))), np.zeros(content.shape[0], int)
    order = rng.permutation(len(part))
    for member in order[np.argsort(-content.max(1).toarray().ravel()[order], kind="stable")]:
        held = slice(*content.indptr[member : member + 2])
        kinds, amounts = content.indices[held], content.data[held]
        # The part whose squared distance from its shares shrinks most.
        part[member] = np.argmin((filled[:, kinds] + amounts / 2) @ amounts / shares)
        filled[part[member], kinds] += amounts
    return part[group]


def keepers(order: np.ndarray, links: np.ndarray) -> np.ndarray:
    """For each image, the one kept in its place: the first in `order` that is itself kept and that it matches.

    So every image is a copy of its own keeper, and a chain of small differences does not become one group.
    """
    keeper, place = np.arange(len(order)), np.argsort(order)
    ranked = np.sort(place[links], axis=1)
    for first, second in order[ranked[np.lexsort(ranked.T[::-1])]].tolist():
        if keeper[first] == first and keeper[second] == second:
            keeper[second] = first
    return keeper


def first_of_each(group: np.ndarray, order: np.ndarray) -> np.ndarray:
    """For each image, the member of its group that comes first in `order`."""
    return order[np.unique(group[order], return_index=True)[1]][np.unique(group, return_inverse=True)[1]]
