"""The engine, and the threads that drive its scheduler."""
