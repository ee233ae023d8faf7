"""The experiments of Sabour, Frosst and Hinton (arXiv:1710.09829), each beside a plain CNN."""
