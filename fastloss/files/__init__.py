"""Files of predictions, labels and references. Nothing in them is run."""
