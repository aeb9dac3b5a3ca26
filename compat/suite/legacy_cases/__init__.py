"""Small programs in the style of downstream code that transformers broke. Each `main` asserts the right values."""
