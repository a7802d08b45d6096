"""Sources made of other sources: chosen rows, changed columns and mixes."""
