"""Every operation, written once as a generator that yields effects and does no I/O itself.

The blocking and the asyncio driver run the same generators.
"""
