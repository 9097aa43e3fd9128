"""The store: datasets in zarr, in keyed blocks with commit markers and provenance."""
