"""The registered modalities and sources."""

from trainshed.common.registry import Registry
from trainshed.modalities.modality import Modality
from trainshed.modalities.source import Source

MODALITIES: Registry[Modality] = Registry("modality", Modality, __package__, "modality")
SOURCES: Registry[Source] = Registry("source", Source, __package__, "sources")
