"""The image modality: decoding, ingestion and pixel shards."""
