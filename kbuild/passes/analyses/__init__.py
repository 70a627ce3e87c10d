"""Questions that passes ask of the IR. Nothing here changes it."""
