"""The application's objects as bytes: what passes through its serde, and what can bypass it."""
