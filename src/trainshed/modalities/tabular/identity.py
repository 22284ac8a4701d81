"""Identify rows by their values, and match them across changes to the columns."""

import hashlib
from collections.abc import Collection, Mapping

import numpy as np

from trainshed.datasets.schema import Column

CellHashes = Mapping[Column, np.ndarray]
"""Maps each column to one uint32 hash per row."""

SAMPLE_SIZE = 32
MIN_REWRITTEN_ROWS, MIN_REWRITTEN_FRACTION = 10, 0.25
MIN_DISTINCT_FRACTION = 0.9


def hash_text(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")


def compute_row_keys(hashes: CellHashes, columns: Collection[Column]) -> np.ndarray:
    """Return one uint64 key per row: the sum of SplitMix64's finalizer over `columns`.

    Column order does not matter. Ledgers store only cell hashes, but example and snapshot ids
    depend on this function.
    """
    keys = np.zeros(len(next(iter(hashes.values()))), np.uint64)
    for column in columns:
        mixed = hashes[column] + np.uint64(hash_text(f"{column.kind} {column.name}"))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            mixed ^= mixed >> np.uint64(shift)
            mixed *= np.uint64(factor)
        keys += mixed ^ (mixed >> np.uint64(31))
    return keys


def count_distinct(values: np.ndarray) -> int:
    sorted_values = np.sort(values)
    return int(np.count_nonzero(sorted_values[1:] != sorted_values[:-1])) + bool(len(values))


def find_sorted_indices(queries: np.ndarray, sorted_values: np.ndarray) -> np.ndarray:
    """Return the first index in `sorted_values` of each query, or -1; shape (len(queries),)."""
    indices = np.full(len(queries), -1)
    if len(sorted_values):
        order = np.argsort(queries)  # sorted queries have better cache locality
        candidates = np.searchsorted(sorted_values, queries[order]).clip(max=len(sorted_values) - 1)
        indices[order] = np.where(sorted_values[candidates] == queries[order], candidates, -1)
    return indices


def select_matching_columns(
    hashes: CellHashes, key_columns: Collection[Column], previous: CellHashes
) -> set[Column]:
    """Return the columns on which to match current rows with `previous` ones; empty if none fit.

    `key_columns` identify the current rows; `hashes` also includes ignored columns. Fewer columns
    match more rows, but too few would match unrelated rows.
    """
    shared, present = previous.keys() & key_columns, previous.keys() & hashes.keys()
    stable = shared - _find_rewritten_columns(hashes, previous, shared)
    for columns in (stable, shared, present):
        if columns in (set(key_columns), set(previous)):
            return columns
        # `previous` may hold several versions of a rewritten row, so also test the current rows.
        if columns and (
            _can_distinguish_rows(previous, columns, previous)
            or _can_distinguish_rows(hashes, columns, key_columns)
        ):
            return columns
    return set()


def _can_distinguish_rows(
    hashes: CellHashes, subset: Collection[Column], all_columns: Collection[Column]
) -> bool:
    return count_distinct(
        compute_row_keys(hashes, subset)
    ) >= MIN_DISTINCT_FRACTION * count_distinct(compute_row_keys(hashes, all_columns))


def is_key_in(keys: np.ndarray, known_keys: np.ndarray) -> np.ndarray:
    """Return a bool mask of the `keys` that occur in `known_keys`, shape (len(keys),)."""
    return find_sorted_indices(keys, np.sort(known_keys)) >= 0


def _find_rewritten_columns(
    current: CellHashes, previous: CellHashes, columns: set[Column]
) -> set[Column]:
    """Return the columns that changed in many rows, for example by unit conversion or imputation.

    Pair a sample of one side's unmatched rows with their most similar rows on the other side. The
    columns in which the best pairs differ are the result, if many rows match on all the others.
    """
    keys, previous_keys = compute_row_keys(current, columns), compute_row_keys(previous, columns)
    if (removed := ~is_key_in(previous_keys, keys)).sum() < MIN_REWRITTEN_ROWS:
        return set()
    (small_count, small), (large_count, large) = sorted(
        (
            (int(rows.sum()), {column: hashes[column][rows] for column in columns})
            for hashes, rows in ((previous, removed), (current, ~is_key_in(keys, previous_keys)))
        ),
        key=lambda side: side[0],
    )
    if small_count < MIN_REWRITTEN_ROWS:
        return set()

    weights = {column: np.uint16(count_distinct(large[column]).bit_length()) for column in columns}
    pairs = []
    for row in range(0, small_count, -(-small_count // SAMPLE_SIZE)):
        similarity = np.zeros(large_count, np.uint16)
        for column in columns:
            similarity += (large[column] == small[column][row]) * weights[column]
        match = int(similarity.argmax())
        pairs.append((int(similarity[match]), row, match))
    best = sorted(pairs, reverse=True)[: int(len(pairs) * MIN_REWRITTEN_FRACTION)]
    changed = {c for c in columns for _, row, match in best if small[c][row] != large[c][match]}
    match_count = is_key_in(
        compute_row_keys(small, columns - changed), compute_row_keys(large, columns - changed)
    ).sum()
    return (
        changed
        if match_count >= max(MIN_REWRITTEN_ROWS, MIN_REWRITTEN_FRACTION * small_count)
        else set()
    )
