"""The service and the crowd of docs/tutorial.md."""
