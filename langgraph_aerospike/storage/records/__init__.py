"""How a map lies in records, byte for byte. docs/layout.md has the tables. Private to storage."""
