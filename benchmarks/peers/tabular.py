"""The tutorials' dense network, and scikit-learn's boosting and forest at their defaults.

JOB also has `files`, `label` and `batch_size`. Each model learns from the training rows alone.
"""

import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from job import JOB, print_result, read_examples

MAX_CATEGORIES = 255  # the limit of HistGradientBoostingClassifier


def load_splits() -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
    """Return each split's features and labels, and a mask of the categorical features."""
    tables, first_row = [], {}
    for file in map(Path, JOB["files"]):
        with file.open() as text:
            options = pyarrow.csv.ParseOptions(delimiter=";" if ";" in text.readline() else ",")
        first_row[file.name] = sum(map(len, tables))
        tables.append(pyarrow.csv.read_csv(file, parse_options=options))
    table = pa.concat_tables(tables, promote_options="permissive")
    columns = [table[name] for name in table.column_names if name != JOB["label"]]
    is_text = np.array([pa.types.is_string(column.type) for column in columns])
    x = np.column_stack(
        [
            encode_categories(column) if text else column.to_numpy()
            for column, text in zip(columns, is_text, strict=True)
        ]
    ).astype(np.float32)

    splits = [read_examples(split) for split in ("train", "validation", "test")]
    classes = sorted({label for rows in splits for _, label in rows})
    split_arrays = []
    for rows in splits:
        row_references = (name.split(":") for name, _ in rows)  # as in penguins.csv:2
        row_indices = [first_row[file] + int(line) - 2 for file, line in row_references]
        split_arrays.append((x[row_indices], np.array([classes.index(label) for _, label in rows])))
    return split_arrays, is_text


def encode_categories(column: pa.ChunkedArray) -> np.ndarray:
    """Encode categories by descending frequency; the rarest share the last code."""
    codes = column.combine_chunks().dictionary_encode().indices.to_numpy()
    return np.argsort(np.argsort(-np.bincount(codes)))[codes].clip(max=MAX_CATEGORIES - 1)


def fit_textbook_network(splits: list[tuple[np.ndarray, np.ndarray]], is_text: np.ndarray) -> None:
    import keras

    def encode_features(x: np.ndarray) -> np.ndarray:
        numbers = np.nan_to_num((x[:, ~is_text] - mean) / deviation)
        one_hot = [
            codes[:, None] == np.arange(n) for codes, n in zip(x.T[is_text], sizes, strict=True)
        ]
        return np.hstack([numbers, *one_hot], dtype=np.float32)

    keras.utils.set_random_seed(JOB["seed"])
    x, labels = splits[0]
    mean, deviation = np.nanmean(x[:, ~is_text], 0), np.nanstd(x[:, ~is_text], 0)
    sizes = x[:, is_text].max(0) + 1
    train, validation, test = ((encode_features(x), labels) for x, labels in splits)
    hidden = [keras.layers.Dense(width, activation="relu") for width in (48, 24, 12)]
    output_layer = keras.layers.Dense(int(labels.max()) + 1, activation="softmax")
    model = keras.Sequential([keras.Input(train[0].shape[1:]), *hidden, output_layer])
    model.compile("adam", "sparse_categorical_crossentropy")
    started = time.monotonic()
    model.fit(*train, JOB["batch_size"], JOB["epochs"], validation_data=validation, verbose=0)
    seconds = time.monotonic() - started
    print_result((model.predict(test[0], verbose=0).argmax(axis=1) == test[1]).tolist(), seconds)


def fit_tree_ensemble(splits: list[tuple[np.ndarray, np.ndarray]], is_text: np.ndarray) -> None:
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

    if JOB["model"] == "forest":
        model = RandomForestClassifier(n_jobs=-1, random_state=JOB["seed"])
    else:
        model = HistGradientBoostingClassifier(
            categorical_features=is_text, random_state=JOB["seed"]
        )
    train, _, test = splits
    started = time.monotonic()
    model.fit(*train)
    seconds = time.monotonic() - started
    print_result((model.predict(test[0]) == test[1]).tolist(), seconds)


(fit_textbook_network if JOB["model"] == "textbook" else fit_tree_ensemble)(*load_splits())
