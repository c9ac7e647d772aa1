"""One module for each kind of decision. Each reads the state and yields the events that record its choice."""
