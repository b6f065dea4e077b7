"""Worker processes, their messages, and the running of a bundle."""
