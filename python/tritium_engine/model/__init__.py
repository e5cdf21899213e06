"""Loading a decoder, running it forward, and the formats of its weights."""
