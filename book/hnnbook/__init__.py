"""The book's own logic: its studies, chapters, theory checks and the published tables."""
