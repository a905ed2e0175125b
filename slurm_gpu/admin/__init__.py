"""Views, doctor and setup."""
