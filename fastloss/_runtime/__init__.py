"""Plan a bound call, run its kernel on threads, and finish its results. It names no loss."""
