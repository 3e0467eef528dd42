"""From two raw samples to their divergence: `drift`."""
