"""What a script touches: the kinds of task, and futures."""
