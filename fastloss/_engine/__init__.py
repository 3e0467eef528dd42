"""From a call's arguments to its result: checks, layout, threads and error messages."""
