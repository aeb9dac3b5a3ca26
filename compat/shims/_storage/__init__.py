"""Where each layout and kind of cache keeps its tokens, behind one protocol."""
