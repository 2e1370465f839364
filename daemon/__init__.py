"""The service: commit order, storage, delivery, HTTP and the command line."""
