"""All of Cutline's use of redis-py. tests/transport/test_redispy.py checks the assumptions made here."""

from redis import exceptions as redis_errors
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot

__all__ = ["SLOTS", "key_slot", "redis_errors"]
