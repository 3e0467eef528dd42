"""Between other libraries and the runtime: names become positions, and Dask arrays blocks."""
