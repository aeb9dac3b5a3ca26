"""What is patched and in use, and what the running forward pass knows."""
