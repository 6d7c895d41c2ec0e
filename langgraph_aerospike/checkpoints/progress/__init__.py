"""How far a thread has got: the run that saves to it, its status, and the journal of its steps."""
