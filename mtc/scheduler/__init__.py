"""The state machine that decides what runs where. It has no threads, sockets or clock."""
