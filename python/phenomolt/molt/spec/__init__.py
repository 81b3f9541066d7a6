"""What a molt model is, apart from any records: its options, parameters and priors."""
