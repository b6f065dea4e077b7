"""`mtc bench`: what launching and managing a task costs on this machine."""
