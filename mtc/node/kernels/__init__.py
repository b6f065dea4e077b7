"""Plans and runs the kernel calls of a bundle, in the same way on every back end."""
