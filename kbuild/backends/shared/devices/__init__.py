"""Parts of devices. Applications import these, so they import nothing heavy."""
