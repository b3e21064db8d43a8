"""Parts and NumPyro programs: what the models are, with no word on how they are fitted."""
