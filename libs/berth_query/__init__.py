"""Answers to questions about an installation. Field names are the JSON that scripts rely on."""
