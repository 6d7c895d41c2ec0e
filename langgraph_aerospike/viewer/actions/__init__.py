"""What a writable viewer can change, each with the dialog that asks first."""
