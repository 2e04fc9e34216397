"""The gRPC service on Ray Serve. Only ingress, replicas, app and service import Ray."""
