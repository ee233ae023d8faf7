"""Alt text in HTML, Markdown and notebooks."""
