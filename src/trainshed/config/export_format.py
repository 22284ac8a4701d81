"""The formats that `trainshed export` writes."""

from enum import StrEnum


class ExportFormat(StrEnum):
    KERAS = "keras"
    SAVED_MODEL = "saved_model"
    ONNX = "onnx"
