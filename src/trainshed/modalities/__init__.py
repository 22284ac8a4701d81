"""Input modalities and their sources.

`modality.Modality` and `source.Source` are the interfaces, and `registry` holds `MODALITIES` and
`SOURCES`. `snapshotting` creates and opens snapshots. Code outside this package does not branch
on the modality.
"""
