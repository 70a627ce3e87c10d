"""The Ninja graph, the commands that its edges run, and the content cache."""
