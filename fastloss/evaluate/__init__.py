"""What is done with losses: derivatives, sums over batches, and the comparison of two models."""
