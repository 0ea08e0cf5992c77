"""The public value types (options, periods and results) and their validation. This package does no I/O."""
