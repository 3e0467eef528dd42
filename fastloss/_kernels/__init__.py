"""The compiled loops and their cache. They name no loss."""
