"""A synthetic table: "length (cm)" determines `size`, and `weight` determines `load`."""

import csv

import numpy as np

# Each label is a function of one column, which the leak check reports.
ACCEPT_LEAKS = ["leaking_column"]
TWO_TARGETS = [{"column": "size"}, {"column": "load", "weight": 0.5}]


def generate_parcels(row_count, seed=0):
    rng = np.random.default_rng(seed)
    class_indices, noise = rng.integers(2, size=(row_count, 2)), rng.normal(0, 0.12, (row_count, 3))
    return [
        {
            "length (cm)": round(large + length_noise, 5),
            "weight": round(heavy + weight_noise, 5),
            "Noise": round(noise_feature, 5),
            "depot": ("north", "süd", "<b>east</b>")[index % 3],
            "size": ("small", "large")[large],
            "load": ("light", "heavy")[heavy],
        }
        for index, ((large, heavy), (length_noise, weight_noise, noise_feature)) in enumerate(
            zip(class_indices.tolist(), noise.tolist(), strict=True)
        )
    ]


def write_rows(file, rows, columns=None):
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, columns or list(rows[0]), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return str(file)


def read_rows(file):
    with file.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))
