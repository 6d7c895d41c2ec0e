"""Stored values, made ready for a template: bounded in size, and never taken for markup."""
