"""What a thread's stored bytes mean to LangGraph: checkpoints, pending writes and transcripts.

The rooms above use `repository.Repository`, with the plain types in `model`, and nothing else.
"""
