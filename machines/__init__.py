"""State machines: the operations that clients can make, and the promises made to them."""
