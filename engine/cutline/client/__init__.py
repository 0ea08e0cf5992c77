"""The blocking and the asyncio client, and the backend through which higher layers run operations."""
