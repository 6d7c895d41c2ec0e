"""The one reader of what was said, which `messages`, `log`, search and the viewer share."""
