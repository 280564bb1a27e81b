"""Test marks and class lists, as teachers and learning management systems save them."""
