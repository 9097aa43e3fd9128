"""The Prefect server, the Dask cluster and schedules."""
