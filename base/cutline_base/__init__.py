"""Code shared by the engine and the sketches: base errors, atomic file output, tables and lazy imports."""
