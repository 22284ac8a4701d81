"""Open any source that training reads as `LabelledExamples`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings
from trainshed.modalities.labelled import LabelledExamples
from trainshed.modalities.registry import MODALITIES
from trainshed.modalities.snapshotting import resolve_source
from trainshed.modalities.source import SourceLocation
from trainshed.problems.model_card import ModelCard
from trainshed.storage import Store

SPLITTING_KEYS = ("group", "time_column", "id_column", "splits")


@contextmanager
def open_labelled_examples(
    store: Store,
    settings: DataSettings,
    cards: Sequence[ModelCard],
    allowed_locations: Sequence[str] | None,
) -> Iterator[LabelledExamples]:
    """Yield the examples of `settings.data`, with the labels of its first target, for `cards`."""

    def read_examples(settings: DataSettings, cleanup: ExitStack) -> LabelledExamples:
        location = SourceLocation(store, settings, allowed_locations, None, cards[0].modality)
        modality, source = resolve_source(location)
        if (expected := MODALITIES[cards[0].modality]) is not modality:
            raise InputError(
                f"The model takes {expected.description}, but {settings.source} was read as "
                f"{modality.description}."
            )
        return modality.read_labelled_examples(location, source, cards, cleanup)

    with ExitStack() as cleanup:
        yield _read_with_any_labels(partial(read_examples, cleanup=cleanup), settings)


def compute_labelled_digest(
    store: Store, settings: DataSettings, modality: str, allowed_locations: Sequence[str] | None
) -> str:
    """Return a digest that changes when the source may have changed. No example is decoded."""

    def compute_digest(settings: DataSettings) -> str:
        location = SourceLocation(store, settings, allowed_locations, None, modality)
        return resolve_source(location)[1].digest

    return _read_with_any_labels(compute_digest, settings)


def _read_with_any_labels[T](read: Callable[[DataSettings], T], settings: DataSettings) -> T:
    """A project that trains from a manifest's column may be scored on class directories."""
    settings = settings.model_copy(update=dict.fromkeys(SPLITTING_KEYS))
    try:
        return read(settings)
    except InputError as error:
        targets = tuple(item.model_copy(update={"column": None}) for item in settings.targets)
        keys = dict.fromkeys(("label", "image_column")) | {"targets": targets}
        try:
            return read(settings.model_copy(update=keys))
        except InputError:
            raise error from None
