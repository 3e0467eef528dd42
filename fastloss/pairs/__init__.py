"""Each row against each: `pairwise` and `nearest`."""
