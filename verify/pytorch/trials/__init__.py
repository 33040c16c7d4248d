"""What the gates of `exact` run: small models, and samples of every mapped overload."""
