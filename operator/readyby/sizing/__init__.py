"""Pure: from a model's shape and a GPU to a layout and its memory."""
