"""Encoders and decoders of stored values, including the numpy and SQL versions that bulk loads use."""
