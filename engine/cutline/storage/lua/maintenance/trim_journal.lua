-- Deletes the journal entries that a worker has stored, and records which database has them.
--   KEYS[1]  the journal
--   KEYS[2]  the shard's metadata
--   ARGV     the id of a batch's last entry, the SHA-1 of its content, the next possible id, and the
--            database's id
-- With an empty database id it deletes nothing, and only makes a write for a following WAIT to wait for.
-- Reply: 1 if the entry matches, else 0. After a failover, its id may belong to a change that no worker has
-- read.
local entry = redis.call("XRANGE", KEYS[1], ARGV[1], ARGV[1])[1]
if not entry or redis.sha1hex(entry[2][2]) ~= ARGV[2] then
  return 0
elseif ARGV[4] == "" then
  redis.call("HSET", KEYS[2], "journal:read", ARGV[1])
else
  redis.call("XTRIM", KEYS[1], "MINID", ARGV[3])
  redis.call("HSET", KEYS[2], "journal", ARGV[4])
end
return 1
