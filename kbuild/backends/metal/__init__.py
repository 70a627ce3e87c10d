"""Metal Shading Language. It is emitted and compiled; nothing here launches it."""
