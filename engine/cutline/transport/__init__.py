"""Sends commands to Redis and reads the replies: connections, routing, deadlines and retries."""
