"""The judge as a service: over HTTP, and as tools for a model. See docs/service.md."""
