"""File parsers and writers. This package does not depend on Redis."""
