"""Duplicate search on Ray: embed, search, and verify on pixels. Cleaning uses it too, to group its folds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import ray

from fairset.data.boxes import same_image_pairs
from fairset.data.columns import only, to_numpy
from fairset.data.schema import Problem
from fairset.duplicates import search
from fairset.duplicates.groups import components, first_of_each, links_between_equal
from fairset.duplicates.memory import Comparisons, pair_keys
from fairset.duplicates.pairs import ALWAYS_TRIED, NEIGHBOURS, Candidates, Pairs
from fairset.duplicates.store import Store, verify
from fairset.duplicates.thumbnails import TINY_PIXELS
from fairset.duplicates.verification import weighed
from fairset.jobs import stages
from fairset.jobs.pools import Pool, placement
from fairset.jobs.progress import Reporter

SHARD_VECTORS = 1_000_000
# A search this small is over before a worker has started.
MAX_LOCAL_COMPARISONS = 250_000_000
PAIRS_PER_TASK = 200
# A tiny pair is compared in this share of the time that two photos take.
TINY_COST = 1 / 8
MAX_MERGING_PASSES = 6


def nearest(base: np.ndarray, queries: np.ndarray, count: int, exact: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """`search.nearest`, with the base cut into shards and the queries spread over the cluster's nodes or GPUs."""
    if len(base) * len(queries) <= MAX_LOCAL_COMPARISONS or placement.get().inline:
        return search.nearest(base, queries, count, gpus=False)
    pool, exact = Pool.of_nodes(), exact or search.is_small(len(base), len(queries))
    shards = np.array_split(base, math.ceil(len(base) / SHARD_VECTORS))
    blocks = np.array_split(queries, 1 if exact else math.ceil(pool.workers / len(shards)))
    stored_shards = list(map(ray.put, shards))
    stored_blocks = stored_shards if queries is base and len(blocks) == len(shards) else list(map(ray.put, blocks))
    calls = [(shard, block, count, exact) for shard in stored_shards for block in stored_blocks]
    found = stages.in_parallel(search.nearest, calls, pool)
    likeness, rows, start = [], [], 0
    for number, shard in enumerate(shards):
        cosines, local = map(
            np.concatenate, zip(*found[number * len(blocks) : (number + 1) * len(blocks)], strict=True)
        )
        likeness.append(cosines)
        rows.append(np.where(local >= 0, local + start, -1))
        start += len(shard)
    best = np.argsort(-np.hstack(likeness), axis=1, kind="stable")[:, :count]
    return np.take_along_axis(np.hstack(likeness), best, 1), np.take_along_axis(np.hstack(rows), best, 1)


@dataclass(frozen=True)
class Matcher:
    """The images that were embedded. Its arrays have a row for every image, and `usable` says which hold anything."""

    store: Store
    reporter: Reporter
    usable: np.ndarray
    digest: np.ndarray
    pixels: np.ndarray
    embeddings: np.ndarray
    errors: dict[int, str]
    fitted: search.Whitening | None = None  # By default it is fitted on these images.
    compared: Comparisons = field(default_factory=Comparisons)

    @classmethod
    def of(cls, seen: pa.Table, images: int, store: Store, reporter: Reporter) -> "Matcher":
        """From the output of EmbedImages."""
        errors = dict(zip(*seen.select(["row", "error"]).drop_null().to_pydict().values(), strict=True))
        rows = seen["row"].to_numpy()

        def spread(values: np.ndarray, blank: object = 0) -> np.ndarray:
            full = np.full((images, *values.shape[1:]), blank, values.dtype)
            full[rows], full[list(errors)] = values, blank
            return full

        pixels = spread(seen["width"].to_numpy() * seen["height"].to_numpy())
        digest = spread(seen["digest"].to_numpy(), None)
        return cls(store, reporter, pixels > 0, digest, pixels, spread(to_numpy(seen["vector"])), errors)

    @cached_property
    def whitening(self) -> search.Whitening:
        return self.fitted or search.Whitening.fit(self.embeddings[np.unique(links_between_equal(self.digest)[:, 1])])

    @cached_property
    def vectors(self) -> np.ndarray:
        return self.whitening.apply(self.embeddings)

    def problems(self, names: Sequence[str] | np.ndarray) -> list[Problem]:
        return [Problem(names[row], "unreadable image", cause, skipped=True) for row, cause in self.errors.items()]

    def candidates(self, queries: np.ndarray, base: np.ndarray, across: bool) -> Candidates:
        if not len(queries) or not len(base):
            return Candidates.of(queries[:0], np.zeros((0, 1), np.float32), np.zeros((0, 1), int), across)
        # A large set is mostly searched whole and against itself, which needs no copy of its vectors.
        searched = self.vectors if np.array_equal(base, np.arange(len(self.vectors))) else self.vectors[base]
        asking = searched if np.array_equal(queries, base) else self.vectors[queries]
        likeness, rows = nearest(searched, asking, NEIGHBOURS + (not across))
        return Candidates.of(queries, likeness, np.where(rows >= 0, base[rows], -1), across)

    def between(self, images: np.ndarray, matches: np.ndarray) -> Pairs:
        return Pairs.of(images, matches, np.einsum("ij,ij->i", self.vectors[images], self.vectors[matches]))

    def verified(self, pairs: Pairs, title: str, known: Pairs | None = None) -> Pairs:
        """The pairs compared on pixels, less those that `known` has compared already."""
        pairs = pairs.unique()
        if known is not None:
            pairs = pairs[~np.isin(pairs.keys, known.keys[known.verified])]
        identical = self.digest[pairs.image] == self.digest[pairs.match]
        same, pairs = Pairs.identical(pairs.image[identical], pairs.match[identical]), pairs[~identical]
        # The later image is always aligned on the earlier, so that a score does not depend on who found whom.
        later, earlier = pairs.links.max(1), pairs.links.min(1)
        scores, new = self.compared.recall(pair_keys(self.digest[later], self.digest[earlier]))
        if len(new):
            # Pairs that share images go to one task, which then decodes each and finds its key points once.
            new = new[np.lexsort((later[new], components(len(self.usable), pairs.links[new])[later[new]]))]
            size = int(min(PAIRS_PER_TASK / self.cost(later[new], earlier[new]).mean(), len(new) / 4 + 20))
            calls = [(self.store, later[part], earlier[part]) for part in np.split(new, range(size, len(new), size))]
            with self.reporter.stage(title, len(new)) as advance:
                found = pa.concat_tables(stages.in_parallel(verify, calls, on_result=lambda part: advance(len(part))))
            scores["score"][new], scores["tiny"][new] = found["score"], found["tiny"]
        similarity = weighed(scores["score"], scores["tiny"], pairs.likeness)
        return Pairs.concat([same, replace(pairs, similarity=similarity, verified=np.ones(len(pairs), bool))])

    def cost(self, images: np.ndarray, matches: np.ndarray) -> np.ndarray:
        return np.where(np.minimum(self.pixels[images], self.pixels[matches]) <= TINY_PIXELS, TINY_COST, 1)

    def search(self, stage: np.ndarray, allowance: float, floor: float, first_searched: int = 0) -> Pairs:
        """Each image from stage `first_searched` on, against its own stage and the earlier ones. Stage -1 is left out.

        Pairs that were not worth verifying are there too, where they are an image's nearest. `floor` is the
        similarity from which two images are copies.
        """
        rows = np.arange(len(stage))
        members = self.usable & (stage >= 0)
        twins = links_between_equal(only(members, stage.astype(str).astype(object) + self.digest.astype(str)))
        distinct = np.isin(rows, twins[:, 1])
        twins = twins[twins[:, 0] != twins[:, 1]]
        with self.reporter.stage("Searching", int(members.sum())) as advance:
            candidates = self._search_stages(stage, distinct & (stage >= first_searched), distinct)
            advance(int(members.sum()))
        shortlist = candidates[candidates.shortlist(self.cost(candidates.image, candidates.match), allowance)]
        pairs = Pairs.concat([Pairs.identical(*twins.T), self.verified(shortlist.pairs(), "Comparing pixels")])
        # Where copies fill each other's shortlists, a large group comes in pieces.
        pairs = self.joined(
            pairs,
            stage,
            distinct,
            lambda p: (p.similarity >= floor) & (stage[p.image] == stage[p.match]),
            "Joining large groups",
        )
        pairs = Pairs.concat([pairs, candidates[candidates.rank == 0].pairs()]).unique()
        # A byte-for-byte copy of a test image leaks just as that image does.
        across = pairs[stage[pairs.image] != stage[pairs.match]]
        across = across[np.lexsort((-across.similarity, across.image))]
        across = across[np.unique(across.image * 8 + stage[across.match], return_index=True)[1]]
        twin, shared = same_image_pairs(twins[:, 1], across.image)
        return Pairs.concat([pairs, replace(across[shared], image=twins[twin, 0])])

    def joined(
        self, pairs: Pairs, stage: np.ndarray, members: np.ndarray, links: Callable[[Pairs], np.ndarray], title: str
    ) -> Pairs:
        """More pairs, from letting one image stand for each linked group and searching again, until none join."""
        rows = np.arange(len(stage))
        for _ in range(MAX_MERGING_PASSES):
            group = components(len(rows), pairs[links(pairs)].links)
            stands = members & (first_of_each(group, np.argsort(~members, kind="stable")) == rows)
            crowded = stands & (np.bincount(group[members], minlength=len(rows))[group] > 2)
            again = self._search_stages(stage, crowded, stands)
            more = self.verified(again[again.rank < ALWAYS_TRIED].pairs(), title, pairs)
            pairs = Pairs.concat([pairs, more])
            if not links(more).any():
                break
        return pairs

    def _search_stages(self, stage: np.ndarray, queries: np.ndarray, base: np.ndarray) -> Candidates:
        present = np.unique(stage[base]).tolist() or [0]
        ours, theirs = ({n: np.flatnonzero(rows & (stage == n)) for n in present} for rows in (queries, base))
        return Candidates.concat(
            [self.candidates(ours[a], theirs[b], a != b) for a in present for b in present if b <= a]
        )
