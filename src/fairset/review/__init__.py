"""People's decisions on a run: the queues that ask for them, their store, and what follows from them."""
