"""The known changes: what each one means, and how to fix the code that it breaks."""
