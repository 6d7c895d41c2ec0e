"""One small record protocol, and the two engines that implement it."""
