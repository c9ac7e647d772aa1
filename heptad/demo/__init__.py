"""The bundled demo: a shop, and its support agent."""
