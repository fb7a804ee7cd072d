"""`profile=True`: times each stage of a kernel or a model, and counts its work."""
