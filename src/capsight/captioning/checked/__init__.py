"""The default captioner: a vision-language model writes, and other models check its claims."""
