"""The station's daemon. The parent owns sockets, deadlines and metrics; a worker process owns the model.

Only `worker` imports OpenCV or a back end, which keeps the parent small and quick to start.
"""
