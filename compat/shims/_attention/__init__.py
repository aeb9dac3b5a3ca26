"""The attention hooks: `on_attention` and `compress`."""
