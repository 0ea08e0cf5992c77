"""The blocking client, whose objects are safe to share between threads. Its files are made from ../aio."""
