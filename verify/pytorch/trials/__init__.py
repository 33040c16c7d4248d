"""What the gates of `exact`, `record` and `audit` run: small models, and samples of ops."""
