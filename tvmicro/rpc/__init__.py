"""The link to a device, and sessions over it."""
