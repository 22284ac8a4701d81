"""fastai's quick start: `vision_learner` and `fine_tune`, at their defaults, in float32."""

import time
from pathlib import Path

import pandas as pd
from fastai.vision.all import ImageDataLoaders, Resize, set_seed, vision_learner
from job import JOB, print_result, read_examples


def main() -> None:
    set_seed(JOB["seed"])
    source = Path(JOB["source"])
    rows = [
        (*row, split != "train")
        for split in ("train", "validation")
        for row in read_examples(split)
    ]
    table = pd.DataFrame(rows, columns=["input", "label", "held_out"])
    # A transformer is built for one size; it gets the one that Trainshed uses.
    options = {"img_size": JOB["side"]} if JOB["model"].startswith("vit") else {}
    loaders = ImageDataLoaders.from_df(
        table, source, valid_col="held_out", item_tfms=Resize(JOB["side"])
    )
    learner = vision_learner(loaders, JOB["model"], **options)
    with learner.no_bar(), learner.no_logging():
        started = time.monotonic()
        learner.fine_tune(JOB["epochs"])
        fitting_seconds = time.monotonic() - started
        test = read_examples("test")
        outputs, _ = learner.get_preds(dl=loaders.test_dl([source / name for name, _ in test]))
    predicted = [loaders.vocab[index] for index in outputs.argmax(dim=1)]
    print_result([a == b for a, (_, b) in zip(predicted, test, strict=True)], fitting_seconds)


main()
