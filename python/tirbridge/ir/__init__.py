"""MLIR modules and their ops: reading, linking, comparing and looking into them."""
