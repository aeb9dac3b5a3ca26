"""The old attributes, methods and constructors of caches."""
