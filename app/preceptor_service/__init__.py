"""The online side: serves decisions and keeps the log. Never imports torch."""
