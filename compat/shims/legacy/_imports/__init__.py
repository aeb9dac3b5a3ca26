"""What old code finds in the modules of transformers."""
