"""Every operator in every type, each written once as a tensor expression."""
