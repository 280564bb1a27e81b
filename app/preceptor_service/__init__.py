"""The service, which serves decisions and keeps the log. Start reading at `main.py`."""
