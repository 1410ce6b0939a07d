"""The method for slow likelihoods: sample an emulator, and validate it on true calls."""
