"""`Dataset.fit`, and the encoders that it returns."""
